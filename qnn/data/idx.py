"""IDX, the format that MNIST and Fashion-MNIST are published in."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.limits import check_claim, check_file_size
from bqfl.qnn.errors import LearningError

_UNSIGNED_BYTES = b"\0\0\x08"
_HEADER_BYTES_MAX = 4 + 4 * 255


def read_idx(path: Path) -> Array:
    """Unpacks no more than the header promises, once that promise is found reasonable."""
    check_file_size(path, file_bytes := path.stat().st_size)
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            shape = _parse_shape(file.read(_HEADER_BYTES_MAX))
            check_claim(path, shape, 1, file_bytes)
            file.seek(0)
            return parse_idx(file.read(4 + 4 * len(shape) + math.prod(shape) + 1))
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise LearningError(f"{path} is damaged ({error}); restore it from a copy") from error


def parse_idx(content: bytes) -> Array:
    """Raises `ValueError` for anything but a whole array of unsigned bytes."""
    shape = _parse_shape(content)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != (promised := math.prod(shape)):
        found = "more" if len(values) > promised else f"{len(values):,}"
        raise ValueError(f"its header promises {promised:,} values, and it holds {found}")
    return values.reshape(shape)


def _parse_shape(content: bytes) -> tuple[int, ...]:
    if not content.startswith(_UNSIGNED_BYTES) or len(content) < 4 + 4 * sum(content[3:4]):
        raise ValueError("not an IDX file of unsigned bytes")
    return struct.unpack_from(f">{content[3]}I", content, 4)
