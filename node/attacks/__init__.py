"""Hostile behaviour, for study. It wraps honest code, which knows nothing of it."""
