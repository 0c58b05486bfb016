"""How accepted updates become the next model, with the same bits on every CPU."""
