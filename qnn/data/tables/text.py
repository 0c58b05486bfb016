"""Reads a table as people save one: any usual separator, perhaps compressed."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.tables.cells import is_value
from bqfl.qnn.data.tables.grid import Cells, Grid
from bqfl.qnn.data.tables.header import Hints, Row, find_header
from bqfl.qnn.data.tables.limits import TableLimits
from bqfl.qnn.data.tables.values import find_marks
from bqfl.qnn.errors import LearningError

_BLANKS = " "
# In order of preference, each with the marks that it leaves in doubt.
_SEPARATORS = {"\t": ",", ";": ".,", "|": ",", ",": "", _BLANKS: ","}
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, BadZipFile, RuntimeError)
_BLOCK_CHARACTERS = 8 << 20  # also the most that one row may have
_HEAD_CHARACTERS = 1 << 20
_HEAD_ROWS = 200
_SNIFFED_CELLS = 50  # of each row


def read_text(path: Path, hints: Hints) -> Grid:
    limits = TableLimits(path, path.stat().st_size if path.is_file() else None)
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        try:
            return parse_text(stack.enter_context(_unpack(file, path)), limits, hints)
        except _DAMAGE as error:
            raise LearningError(f"{path} is damaged ({error!s:.200}); save it again") from error


def parse_text(file: IO[bytes], limits: TableLimits, hints: Hints, separator: str = "") -> Grid:
    """Reads `file` once, from start to end, so it may be a pipe."""
    path = limits.path
    try:
        return _parse(_cut(io.TextIOWrapper(file, "utf-8-sig"), limits), limits, hints, separator)
    except UnicodeDecodeError as error:
        raise LearningError(
            f"{path} is not a table in UTF-8 ({error.reason}); save it as CSV UTF-8"
        ) from error
    except csv.Error as error:
        raise LearningError(f"{path}, {error}") from error


def _unpack(file: IO[bytes], path: Path) -> Any:
    if (suffix := path.suffix.lower()) != ".zip":
        return _OPENERS[suffix](file) if suffix in _OPENERS else file
    archive = ZipFile(file)
    entries = [
        entry
        for entry in archive.infolist()
        if not (entry.is_dir() or Path(entry.filename).name.startswith("."))
    ]
    # `zipfile` unpacks bzip2 and LZMA with no bound, however little is read.
    if len(entries) != 1 or entries[0].compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise LearningError(f"{path} is not a plain archive of one table; unpack it first")
    return archive.open(entries[0])


def _cut(text: IO[str], limits: TableLimits) -> Iterator[str]:
    """Blocks of whole rows. An odd number of quotes means that a cell goes on, or a stray one."""
    size = _HEAD_CHARACTERS
    while block := text.read(size):
        parts, quotes, added = [block], block.count('"'), 0
        while line := text.readline(_BLOCK_CHARACTERS):
            if len(line) == _BLOCK_CHARACTERS:
                raise csv.Error(f"a line has over {len(line):,} characters; give one row a line")
            parts.append(line)
            quotes, added = quotes + line.count('"'), added + len(line)
            if quotes % 2 == 0 or added > csv.field_size_limit():
                break
        limits.add_text(len(block) + added)
        yield "".join(parts).removesuffix("\n") + "\n"
        size = _BLOCK_CHARACTERS


def _parse(blocks: Iterator[str], limits: TableLimits, hints: Hints, separator: str) -> Grid:
    first = next(blocks, "")
    separator = separator or max(_SEPARATORS, key=lambda separator: _rate(first, separator))
    head = list(itertools.islice(_split(first, separator, 1), _HEAD_ROWS))
    names, start, width = find_header(head, hints) if head else ([], 0, 0)
    if not (below := head[start:]):
        raise LearningError(f"{limits.path} has no rows of data; it needs one for each sample")
    if names:  # what lies past the last name is padding, unless most rows fill it
        filled = Counter(_get_width(row.cells) for row in below).most_common(1)[0][0]
        names = (names + [""] * width)[: max(_get_width(names), filled)]
    limits.add_rows(0, width)
    reader = _Reader(separator, width, len(names) or width, limits, line=below[0].line)
    for block in itertools.chain([first.split("\n", below[0].line - 1)[-1]], blocks):
        reader.add(block)
    seen = pa.array([cell for row in below for cell in row.cells], pa.string())
    skipped = max(0, start - bool(names)) + reader.note_count
    return Grid(
        limits.path,
        names,
        [pa.chunked_array(chunks, pa.string()) for chunks in zip(*reader.blocks, strict=True)],
        np.concatenate(reader.lines),
        marks=find_marks(seen, _SEPARATORS[separator]),
        left_out=[f"{skipped:,} of the lines (titles, units or notes)"] * bool(skipped),
    )


class _Reader:
    """Turns blocks of rows into columns. Arrow takes the blocks that have one whole row on each
    line, and `csv` the others, since it can skip blanks and tell on which line a row is."""

    def __init__(
        self, separator: str, width: int, kept: int, limits: TableLimits, line: int
    ) -> None:
        """Rows have `width` cells, of which all but the first `kept` are empty."""
        self._separator, self._width, self._kept = separator, width, kept
        self._limits, self._line = limits, line
        self.blocks: list[list[Cells]] = []
        self.lines: list[Array] = []
        self.note_count = 0

    def add(self, block: str) -> None:
        count = block.count("\n")
        self._limits.add_rows(count, self._kept)  # blank ones too, which take time
        if columns := self._read_regular(block, count):
            lines = np.arange(self._line, self._line + count)
        else:
            rows = list(filter(self._is_data, _split(block, self._separator, self._line)))
            lines = np.array([row.line for row in rows], int)
            columns = [
                pa.array([row.cells[index] or None for row in rows], pa.string())
                for index in range(self._kept)
            ]
        self.blocks.append(columns)
        self.lines.append(lines)
        self._line += count

    def _read_regular(self, block: str, line_count: int) -> list[Cells] | None:
        if (
            self._separator == _BLANKS
            or f'{self._separator} "' in block
            or self._kept > self._width
        ):
            return None
        names, content = [str(index) for index in range(self._width)], block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(content) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        is_regular = (
            len(table) == line_count
            and all(padding.null_count == line_count for padding in columns[self._kept :])
            and max(pc.max(pc.binary_length(cells)).as_py() or 0 for cells in columns)
            <= csv.field_size_limit()
        )
        return columns[: self._kept] if is_regular else None

    def _is_data(self, row: Row) -> bool:
        cells = row.cells
        if len(cells) >= self._kept and not any(cells[self._kept :]):
            return True
        if cells[0].startswith("#") or (len(cells) == 1 and not is_value(cells[0])):
            if "\n" in cells[0]:
                raise csv.Error(f"line {row.line}: a quote is left open; close it")
            self.note_count += 1
            return False
        raise csv.Error(
            f"line {row.line}: {len(cells)} values where the table has {self._kept} columns; "
            "correct or remove that line"
        )


def _split(block: str, separator: str, first_line: int) -> Iterator[Row]:
    lines: Iterable[str] = io.StringIO(block + "\n")  # only an open quote takes in the last
    if separator == _BLANKS:
        lines = (" ".join(line.split()) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line, end = first_line, block.count("\n")
    try:
        for cells in reader:
            if cells and reader.line_num > end:
                raise csv.Error("a quote is left open")
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}; shorten the cell, or close its quote") from error


def _rate(text: str, separator: str) -> tuple[int, int]:
    """The right separator gives the most numbers, and then the most rows, of one width."""
    rows: list[list[str]] = []
    with suppress(csv.Error):  # to a wrong separator, a wide row is one overlong cell
        rows.extend(row.cells for row in itertools.islice(_split(text, separator, 1), _HEAD_ROWS))
    widths = Counter(map(len, reversed(rows)))
    if (width := max(widths, key=widths.__getitem__, default=1)) == 1:
        return 0, separator == ","
    cells = [cell for row in rows if len(row) == width for cell in row[:_SNIFFED_CELLS]]
    if separator == _BLANKS and any(_is_joined(cell) for cell in cells[-width:]):
        return 0, 0
    return sum(map(is_value, cells)), widths[width]


def _is_joined(cell: str) -> bool:
    return not (set(cell).isdisjoint(",;|") or is_value(cell))


def _get_width(cells: Sequence[str]) -> int:
    return max(number for number, cell in enumerate(cells, 1) if cell)
