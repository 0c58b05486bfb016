"""NumPy's .npy and .npz files. `np.load` takes whatever memory a header asks for, so the header
is judged first."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.limits import check_claim
from bqfl.qnn.errors import LearningError

_HEADER_BYTES_MAX = 4096
_DAMAGE = (
    *(BadZipFile, zlib.error, EOFError, OSError, KeyError),
    RuntimeError,  # an encrypted archive
    *(ValueError, TypeError, OverflowError, SyntaxError, TokenError),  # a header is Python source
)


@contextmanager
def explain_damage(path: Path, cure: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise LearningError(f"{path} is damaged ({error!s:.200}); {cure}") from error


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    header = io.BytesIO(file.read(_HEADER_BYTES_MAX))
    major, _ = npy.read_magic(header)
    shape, _, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(
        header
    )
    return shape, dtype


def read_npy(file: IO[bytes], path: Path, file_bytes: int) -> Array:
    shape, dtype = _read_header(file)
    if min(shape, default=0) < 0:
        raise ValueError("its shape is negative")
    if dtype.hasobject:
        raise LearningError(
            f"{path} holds Python objects, which are not safe to load; "
            "save labels with .astype(str), and samples as numbers in one shape"
        )
    check_claim(path, shape, dtype.itemsize, file_bytes)
    file.seek(0)
    return npy.read_array(file)


class Npz:
    """An open .npz file, whose arrays are read only when asked for."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._path, self._file_bytes = path, file.seek(0, io.SEEK_END)
        self._archive = ZipFile(file)
        self.names = [name.removesuffix(".npy") for name in self._archive.namelist()]

    def read(self, name: str) -> Array:
        with self._open(name) as file:
            return read_npy(file, self._path, self._file_bytes)

    def read_shape(self, name: str) -> tuple[int, ...]:
        with self._open(name) as file:
            return _read_header(file)[0]

    def _open(self, name: str) -> IO[bytes]:
        entry = self._archive.getinfo(f"{name}.npy")
        # `zipfile` unpacks bzip2 and LZMA with no bound, however little is read.
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError("it is not compressed as NumPy does it")
        return self._archive.open(entry)
