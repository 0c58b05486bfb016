"""A node's home on disk: its settings, key, data and store."""
