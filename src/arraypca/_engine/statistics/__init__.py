"""What is known of the columns, and the change of origin and units that follows from it."""
