"""Short codes for embeddings that keep their nearest neighbours."""
