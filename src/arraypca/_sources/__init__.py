"""A container of rows, seen as centred and scaled operations."""
