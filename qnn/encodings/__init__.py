"""How a sample becomes a quantum state."""
