"""Save and load models and indexes."""
