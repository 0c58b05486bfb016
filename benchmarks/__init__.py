"""Measures speed. `python -m benchmarks --help` lists what. Run nothing else meanwhile."""
