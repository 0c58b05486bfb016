"""A table's cells, whatever kind of file they came from."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bqfl.qnn.arrays import Array
from bqfl.qnn.errors import LearningError

# An Arrow array of text, or of float64 if the file stores numbers as such. Null is an empty cell.
type Cells = Any

_SAMPLE_ROWS = 2000


class Marks(NamedTuple):
    """A file's way with numbers, which settles whether 1,234 is over a thousand."""

    decimal: str = "."
    doubted: str = ""  # marks that the file leaves open to both readings


@dataclass
class Grid:
    """Columns of equal length, without the header and whatever else lay around the data."""

    origin: Path | str
    names: list[str]  # none if there is no header; "" for a column that it does not name
    columns: list[Cells]
    places: Array  # where each row is in the file
    place_word: str = "line"
    marks: Marks = field(default_factory=Marks)
    left_out: list[str] = field(default_factory=list)

    @property
    def titles(self) -> list[str]:
        """A column with no name goes by its number."""
        names = self.names or [""] * len(self.columns)
        return [name or str(number) for number, name in enumerate(names, 1)]

    def get_locator(self) -> Callable[[int], str]:
        """Names a row's place, and does not keep the cells alive."""
        word, places = self.place_word, self.places
        return lambda row: f"{word} {places[row]}"

    def drop_rows(self, rows: Array, reason: str = "") -> None:
        if not len(rows):
            return
        if reason:
            more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            self.left_out.append(f"{self.get_locator()(rows[0])}{more} ({reason})")
        is_kept = np.ones(len(self.places), bool)
        is_kept[rows] = False
        self.places, mask = self.places[is_kept], pa.array(is_kept)
        for index, cells in enumerate(self.columns):
            self.columns[index] = cells.filter(mask)

    def blame(self, row: int, index: int, problem: str) -> LearningError:
        cell = reprlib.repr(str(self.columns[index][row].as_py()).strip())
        place = f"{self.get_locator()(row)}, column {self.titles[index]!r}"
        return LearningError(f"{self.origin}, {place}: {cell} {problem}")


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type))


def sample(cells: Cells) -> Cells:
    """Cells from all over the column that are not empty, few enough to try each reading on."""
    filled = cells.drop_null()
    if len(filled) <= _SAMPLE_ROWS:
        return filled
    return filled.take(np.random.default_rng(0).choice(len(filled), _SAMPLE_ROWS, replace=False))


def factorise(cells: Cells) -> tuple[list[str], Array]:
    """Returns (each distinct text; each cell's index among them). An empty cell is ""."""
    texts = cells.cast(pa.string()).fill_null("")
    distinct = pc.unique(texts)
    return distinct.to_pylist(), pc.index_in(texts, distinct).to_numpy()
