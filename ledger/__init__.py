"""The rules of the chain, as pure functions: no socket, clock, disk or JAX."""
