"""Sweeps: a grid of settings and seeds, and the tables and plots of its results."""
