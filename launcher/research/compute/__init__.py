"""Carries out trials in child processes, which Dask spreads over cores and machines."""
