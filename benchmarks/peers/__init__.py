"""The same work, done with the tools that BQFL competes with."""
