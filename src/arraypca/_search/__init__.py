"""Compressor and Index: short codes for embeddings, which keep their nearest neighbours."""
