"""A strategy says what a worker computes, and how a validator scores it."""
