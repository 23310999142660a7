"""Read the tables whose cells must be parsed: CSV and its kin, JSON Lines and Excel."""
