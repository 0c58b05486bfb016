"""How much a file may ask of us. Each size is checked before the memory is taken."""

import math
from pathlib import Path

from bqfl.qnn.arrays import is_image
from bqfl.qnn.errors import LearningError

FILE_BYTES_MAX = 1 << 30
SAMPLES_MAX = 10_000_000
SIDE_PIXELS_MAX = 65_535  # of any image, as in JPEG
MEMORY_BYTES_MAX = 4 << 30

_MEMORY_BYTES_FREE = 512 << 20  # for a file of any size; all of MNIST as float64 takes 419 MiB
_GROWTH_MAX = 50  # beyond that, as a multiple of the file's size
_CHUNK_BYTES = 1 << 20


def check_file_size(path: Path, size: int) -> None:
    if size > FILE_BYTES_MAX:
        raise LearningError(
            f"{path} is larger than {FILE_BYTES_MAX >> 30} GiB; give each worker a part"
        )


def read_whole(path: Path) -> bytes:
    """Counts what it reads, since a pipe does not state its size."""
    check_file_size(path, path.stat().st_size)
    chunks: list[bytes] = []
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            check_file_size(path, len(chunks) * _CHUNK_BYTES + len(chunk))
            chunks.append(chunk)
    return b"".join(chunks)


def get_allowance(file_bytes: int) -> int:
    """The memory that unpacking a file of that size may take."""
    return max(_MEMORY_BYTES_FREE, min(_GROWTH_MAX * file_bytes, MEMORY_BYTES_MAX), file_bytes)


def check_claim(path: Path, shape: tuple[int, ...], value_bytes: int, file_bytes: int) -> None:
    """Judges an array by its header. All but images will be worked on as float64."""
    needed = math.prod(shape) * max(value_bytes, 1 if is_image(shape[1:]) else 8)
    if needed > (allowed := get_allowance(file_bytes)):
        raise LearningError(
            f"{path} claims an array of {show_shape(shape)}, which needs {needed >> 20:,} MiB, "
            f"and a file of {file_bytes:,} bytes may take {allowed >> 20:,} MiB; "
            "if it is sound, save it uncompressed, or give each worker a part"
        )


def show_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{size:,}" for size in shape)
