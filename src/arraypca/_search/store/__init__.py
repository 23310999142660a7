"""Hold the rows of an index with their ids and tags, and select among them."""
