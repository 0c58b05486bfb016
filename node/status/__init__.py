"""What people and other programs can read about a node and its chain, and do about it."""
