"""Gets the grid of cells from text, a workbook, a Parquet file or a DataFrame."""

import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.names import fold, spell
from bqfl.qnn.data.tables.cells import is_value
from bqfl.qnn.data.tables.grid import Cells, Grid
from bqfl.qnn.data.tables.header import Hints
from bqfl.qnn.data.tables.limits import TableLimits
from bqfl.qnn.data.tables.text import parse_text, read_text
from bqfl.qnn.errors import LearningError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_TOTAL_ROWS_MAX = 3
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_NOT_PLAIN = "lists, records or bytes"
_DAY_MICROSECONDS = 86_400e6


def read_grid(source: Any, hints: Hints) -> Grid:
    """`source` is a path, a DataFrame, or rows as lists or dictionaries."""
    if not isinstance(source, Path):
        grid = _read_frame(source) if hasattr(source, "columns") else _read_rows(source)
    elif source.suffix.lower() in _WORKBOOKS:
        grid = _read_workbook(source, hints)
    elif source.suffix.lower() in (".parquet", ".parq", ".pq"):
        grid = _read_parquet(source)
    else:
        grid = _drop_furniture(read_text(source, hints))
    if twice := [name for name, n in Counter(map(fold, grid.names)).items() if name and n > 1]:
        raise LearningError(f"{grid.origin} has two columns called {twice[0]!r}; rename one")
    if not (len(grid.places) and grid.columns):
        raise LearningError(f"{grid.origin} has no rows of data; it needs one for each sample")
    return grid


def add_labels(grid: Grid, labels: Array) -> int:
    """As a last column, whose index it returns."""
    if labels.size != len(grid.places):
        raise LearningError(
            f"{grid.origin} has {len(grid.places)} samples and {labels.size} labels; give one each"
        )
    grid.columns.append(_from_series(labels.ravel()))
    if grid.names:
        taken = set(map(fold, grid.names))
        names = ("label" + "_" * count for count in range(len(taken) + 1))
        grid.names.append(next(name for name in names if name not in taken))
    return len(grid.columns) - 1


def _read_workbook(path: Path, hints: Hints) -> Grid:
    limits = TableLimits(path, path.stat().st_size)
    program = Path(__file__).with_name("sheet.py")
    with subprocess.Popen(
        [sys.executable, "-P", "-Xutf8", program, path, str(limits.bytes_max)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdout
        if other_sheets := process.stdout.readline().decode():
            grid = parse_text(process.stdout, limits, hints, ",")
    if process.returncode:
        raise LearningError(
            f"{path} is damaged, has a password, or needs over {limits.bytes_max >> 20:,} MiB to "
            "open; save its table as CSV UTF-8"
        )
    grid.place_word = "row"
    grid.left_out += filter(None, [other_sheets.strip()])
    return _drop_furniture(grid)


def _read_parquet(path: Path) -> Grid:
    import pyarrow.parquet

    limits = TableLimits(path, path.stat().st_size)
    try:
        metadata = pyarrow.parquet.read_metadata(path)
        fields = metadata.schema.to_arrow_schema()
        names = [field.name for field in fields if not pa.types.is_nested(field.type)]
        limits.add_rows(metadata.num_rows, len(names))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limits.add_text(sum(group.total_byte_size for group in groups))
        # As a dictionary, a text that many rows repeat can be measured before it is copied.
        with pyarrow.parquet.ParquetFile(path, read_dictionary=names) as file:
            table = file.read(names, use_threads=False)
        for column in table.columns:
            limits.add_text(_count_repeated_bytes(column))
        grid = _from_columns(path, table.column_names, table.columns)
    except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
        raise LearningError(f"{path} is damaged ({error!s:.200}); save it again") from error
    grid.left_out += (f"column {n!r} ({_NOT_PLAIN})" for n in fields.names if n not in names)
    return grid


def _count_repeated_bytes(column: Cells) -> int:
    if getattr(column.type, "value_type", None) not in _TEXTS:
        return 0
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(each).as_py() or 0 for each in lengths)


def _read_frame(frame: Any) -> Grid:
    """A pandas DataFrame's index is left out. Any other frame has Arrow's stream interface."""
    if hasattr(frame, "iloc"):
        names, columns = list(frame.columns), [_from_series(series) for _, series in frame.items()]
    else:
        table = pa.table(frame)
        names, columns = table.column_names, table.columns
    TableLimits("the DataFrame").add_rows(len(columns[0]) if columns else 0, len(columns))
    return _from_columns("the DataFrame", names, columns)


def _read_rows(rows: Any) -> Grid:
    names = list(rows[0]) if isinstance(rows[0], dict) else []
    if any(row.keys() != rows[0].keys() if names else len(row) != len(rows[0]) for row in rows):
        raise LearningError("the samples differ in their columns; give each the same")
    keys = names or range(len(rows[0]))
    columns = [_from_series([row[key] for row in rows]) for key in keys]
    return _from_columns("the array", names, columns)


def _from_series(series: Any) -> Cells:
    try:
        return _to_cells(pa.table({"": series}).column(0))
    except pa.ArrowException, OverflowError:  # mixed or unusual objects
        return pa.chunked_array([pa.array(map(str, series), pa.string())])


def _from_columns(origin: Path | str, names: Sequence[object], columns: list[Cells]) -> Grid:
    grid = Grid(origin, [], [], np.arange(1, len(columns[0]) + 1 if columns else 0), "row")
    for index, column in enumerate(columns):
        try:
            grid.columns.append(_to_cells(column))
            grid.names += map(spell, names[index : index + 1])
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            grid.left_out.append(f"column {spell(names[index])!r} ({_NOT_PLAIN})")
    return grid


def _to_cells(column: Cells) -> Cells:
    """As the column would be read from a CSV file, so that both give the same model."""
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_dictionary(column.type):
        return _to_cells(column.cast(column.type.value_type))
    if pa.types.is_float64(column.type):
        return column
    if pa.types.is_integer(column.type):
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_duration(column.type):
        microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(_to_cells(microseconds), _DAY_MICROSECONDS)
    return column.cast(pa.string())


def _drop_furniture(grid: Grid) -> Grid:
    """Blank rows, the header again where files were joined, and totals at the foot."""
    grid.drop_rows(_find_rows(grid, [""] * len(grid.columns)))
    if not all(map(is_value, filter(None, grid.names))):
        grid.drop_rows(_find_rows(grid, grid.names), "the header again")
    foot = range(len(grid.places))[-_TOTAL_ROWS_MAX:]
    grid.drop_rows(np.array([row for row in foot if _is_total(grid, row)], int), "totals")
    return grid


def _find_rows(grid: Grid, texts: list[str]) -> Array:
    rows = np.arange(len(grid.places))
    for cells, text in zip(grid.columns, texts, strict=True):
        found = pc.utf8_trim_whitespace(cells.take(rows)).fill_null("")
        if not len(rows := rows[pc.equal(found, text).to_numpy()]):
            break
    return rows


def _is_total(grid: Grid, row: int) -> bool:
    cells = next(cells for cells in grid.columns if (cells[row].as_py() or "").strip())
    text = cells[row].as_py()
    return fold(text).rstrip(":") in _TOTALS and pc.sum(pc.equal(cells, text)).as_py() == 1
