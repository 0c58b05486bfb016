"""Data that a program hands to `bqfl.run`. It is dealt to the homes, and never written out whole.

The task's `data` setting is its fingerprint, by which a folder tells it from other data.
"""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bqfl.launcher.errors import UserError
from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.raw import Raw

_PREFIX = "in-memory:"
_HASHED_BLOCKS = 16  # so that no whole copy is made


class InMemory:
    """A DataFrame that holds its labels, or (samples, labels)."""

    def __init__(self, data: Any) -> None:
        from bqfl.qnn.data.files import is_frame

        self._samples: Any = data
        self._labels: Any = None
        if isinstance(data, tuple | list) and len(data) == 2 and data[1] is not None:
            self._samples, self._labels = data
        elif not is_frame(data):
            raise UserError(
                f"data is of type {type(data).__name__}; give a path, a DataFrame with label=, "
                "or samples and their labels as (X, y)"
            )
        self._is_frame = is_frame(self._samples)
        check_pairing(self._samples, self._labels)

    @functools.cached_property
    def name(self) -> str:
        """Like a file's, it ends in the kind of data. `label` and `ignore` have no part in it."""
        hasher = hashlib.sha256()
        if self._is_frame:
            kind, parts = "table" if self._labels is None else "rows", self._list_cells()
        else:
            raw = self.read(None)
            kind = "images" if is_image(raw.inputs.shape[1:]) else "rows"
            parts = iter((raw.inputs, raw.schema, raw.pixel_range, raw.labels))
        for part in parts:
            if isinstance(part, np.ndarray):
                hasher.update(repr((part.shape, part.dtype.str)).encode())
                for block in np.array_split(part, _HASHED_BLOCKS):
                    hasher.update(block.tobytes())
            else:
                hasher.update(repr(part).encode())
        return f"{_PREFIX}{hasher.hexdigest()[:16]}.{kind}"

    def read(
        self, label: str | None, form: Form | None = None, *, ignore: Sequence[str] = ()
    ) -> Raw:
        """As `read_file` does from a path."""
        from bqfl.qnn.data.files import read_array, read_frame

        if self._labels is None:
            return read_frame(self._samples, label, form, ignore=ignore)
        if label is not None:
            raise UserError("data=(X, y) has its labels in y; drop label=, or give one DataFrame")
        if name := self._get_label_name():  # so the task is just that of the whole table
            table = self._samples.assign(**{name: self._labels.array})
            return read_frame(table, name, form, ignore=ignore)
        return read_array(self._samples, self._labels, form, ignore)

    def _get_label_name(self) -> str | None:
        """That of a Series which could be the DataFrame's last column."""
        samples, labels = self._samples, self._labels
        if not (self._is_frame and hasattr(samples, "iloc") and hasattr(labels, "array")):
            return None
        fits = isinstance(labels.name, str) and len(labels) == len(samples)
        return labels.name if fits and labels.name not in samples else None

    def _list_cells(self) -> Iterator[object]:
        """As the reader sees them, so a column's type and the index make no difference."""
        from bqfl.qnn.data.tables.formats import read_grid
        from bqfl.qnn.data.tables.grid import factorise, is_text
        from bqfl.qnn.data.tables.header import Hints

        grid = read_grid(self._samples, Hints())
        yield grid.names
        for cells in grid.columns:
            yield from factorise(cells) if is_text(cells) else [cells.to_numpy()]
        if self._labels is not None:
            yield np.asarray(self._labels).astype(str).ravel().tolist()


def check_pairing(samples: Any, labels: Any) -> None:
    """Labels go by position, and pandas' users may expect them to go by index."""
    if not (hasattr(samples, "iloc") and hasattr(labels, "iloc")):
        return
    ours, theirs = samples.index, labels.index
    if len(ours) == len(theirs) and not ours.equals(theirs) and ours.isin(theirs).all():
        raise UserError(
            "X and y have the same index in different orders; give y.loc[X.index] to pair them by "
            "index, or y.to_numpy() to pair them by position"
        )


def is_in_memory(name: str) -> bool:
    return name.startswith(_PREFIX)


def is_table_in_memory(name: str) -> bool:
    return is_in_memory(name) and not name.endswith(".images")
