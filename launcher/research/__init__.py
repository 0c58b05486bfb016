"""Experiments and reports: running many tasks, reading their chains, and drawing the figures."""
