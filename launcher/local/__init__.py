"""Runs a whole federation as processes on this machine, and follows it."""
