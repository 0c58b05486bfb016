"""What a table's columns hold. It goes on the chain, so it is a stored format."""

from typing import Literal

from msgspec import Struct

Kind = Literal["number", "boolean", "date", "category"]


class Column(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One feature, which is one float in each sample, and NaN for a gap.

    A number is itself, a boolean 0 or 1, and a date its days since 1970. A category is its index
    in `levels`, and NaN if it is none of them.
    """

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
