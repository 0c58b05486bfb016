"""What a table's columns hold. It goes on the chain, so it is a stored format."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.names import fold_value

Kind = Literal["number", "boolean", "date", "category"]


class Column(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One feature, which is one float in each sample, and NaN for a gap.

    A number is itself, a boolean 0 or 1, and a date its days since 1970. A category is its index
    in `levels`, and NaN if it is none of them.
    """

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    unit: str = ""  # that was typed beside each number, such as kg
    is_day_first: bool | None = None  # in dates like 01/02/2024, if the table showed which


class Layout(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """All the columns of the table that defined a task, by which one with no header is read."""

    titles: tuple[str, ...]  # a column with no name goes by its number, from 1
    label: str


def recode(codes: Array, old: Sequence[str], new: Sequence[str]) -> Array:
    """From indices in one list of levels to those in another. A level that it lacks is a gap."""
    place = {fold_value(level): index for index, level in enumerate(new)}
    table = np.array([*(place.get(fold_value(level), np.nan) for level in old), np.nan])
    return np.asarray(table[np.nan_to_num(codes, nan=-1).astype(int)])
