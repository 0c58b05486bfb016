"""The parts that a data set comes in, by the names that people give them."""

import re
from collections.abc import Collection
from typing import Literal

Part = Literal["train", "validation", "test"]

WORDS: dict[Part, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}

_NAME = r"(?:.+[_ -])?(?:{})(?:[_ -]?(?:set|data|dataset|split|dir|images?|imgs?|\d+))?"


def recognise_part(name: str) -> Part | None:
    """Such as `Train`, `seg_test` or `validation set`."""
    for part, words in WORDS.items():
        if re.fullmatch(_NAME.format("|".join(words)), name, re.IGNORECASE):
            return part
    return None


def choose_test_part(labelled: Collection[Part]) -> Part | None:
    """Training tunes nothing on a validation set, so one can stand in for a test set."""
    return "test" if "test" in labelled else "validation" if "validation" in labelled else None
