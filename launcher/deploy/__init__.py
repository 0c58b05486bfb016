"""Set-up for containers, and for parties on their own machines."""
