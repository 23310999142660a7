"""Read the tables that Arrow stores: Parquet and Feather."""
