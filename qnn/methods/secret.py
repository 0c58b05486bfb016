"""Randomness that the owner of a shard can repeat, and others cannot.

The shard is the secret. A key would be a better one, but keys differ from run to run, and the same
seed must give the same model.
"""

import hashlib

import numpy as np


def derive_random(*parts: bytes) -> np.random.Generator:
    """Give it everything that the noised value depends on. If two values that differ shared their
    noise, their difference would have none."""
    digests = b"".join(hashlib.sha256(part).digest() for part in parts)
    return np.random.default_rng(int.from_bytes(hashlib.sha256(digests).digest()))
