"""IDX, the format that MNIST and Fashion-MNIST are published in."""

import math
import struct

import numpy as np

from qnn.arrays import Array

_UNSIGNED_BYTES = b"\0\0\x08"


def parse_idx(content: bytes) -> Array:
    """Raises `ValueError` for anything but a whole array of unsigned bytes."""
    if not content.startswith(_UNSIGNED_BYTES) or len(content) < 4 + 4 * sum(content[3:4]):
        raise ValueError("not an IDX file of unsigned bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"its header promises {math.prod(shape):,} values, not {len(values):,}")
    return values.reshape(shape)
