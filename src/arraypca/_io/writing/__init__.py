"""Write models and tables, so that each file appears whole or not at all."""
