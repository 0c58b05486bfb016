"""Counts what a table takes as it is read, since a compressed file or a pipe does not say."""

from pathlib import Path

from bqfl.qnn.data.limits import FILE_BYTES_MAX, SAMPLES_MAX, get_allowance
from bqfl.qnn.errors import LearningError

COLUMNS_MAX = 100_000

_CELL_BYTES = 4  # beside its text


class TableLimits:
    """Refuses a table as soon as it is known to be too large."""

    def __init__(self, path: Path | str, file_bytes: int | None = None) -> None:
        """`file_bytes` is None for a table that is not unpacked from a file."""
        self.path = path
        self.bytes_max = get_allowance(FILE_BYTES_MAX if file_bytes is None else file_bytes)
        self._text_bytes = self._rows = self._cells = 0

    def add_text(self, size: int) -> None:
        self._text_bytes += size
        if self._text_bytes > FILE_BYTES_MAX:
            raise self._refuse(f"holds over {FILE_BYTES_MAX >> 30} GiB of text")
        self._check_memory()

    def add_rows(self, count: int, width: int) -> None:
        self._rows, self._cells = self._rows + count, self._cells + count * width
        if self._rows > SAMPLES_MAX:
            raise self._refuse(f"has over {SAMPLES_MAX:,} rows")
        if width > COLUMNS_MAX:
            raise LearningError(f"{self.path} has over {COLUMNS_MAX:,} columns; give fewer")
        self._check_memory()

    def _check_memory(self) -> None:
        if self._text_bytes + _CELL_BYTES * self._cells > self.bytes_max:
            raise LearningError(
                f"{self.path} unpacks to more than the {self.bytes_max >> 20:,} MiB that a file of "
                "its size may take; if it is sound, save it as plain CSV, or split it"
            )

    def _refuse(self, problem: str) -> LearningError:
        return LearningError(f"{self.path} {problem}; give each worker a part")
