"""What blocks of rows reduce to, and how those reductions merge."""
