"""Labelled samples: where they come from, and how they are dealt to workers. No JAX here."""
