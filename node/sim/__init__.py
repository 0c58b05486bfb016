"""A seeded simulator: the production core, in virtual time, on a network that misbehaves."""
