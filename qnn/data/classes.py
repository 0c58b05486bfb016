"""Turns a new task's labels into its classes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bqfl.qnn.data.names import fold_value
from bqfl.qnn.errors import LearningError

CLASSES_MAX = 1000
CLASS_SAMPLES_MIN = 3  # one each to train, to validate and to test
NUMBERED_CLASSES_MAX = 20  # so many different numbers are classes, however they are spread

_FRACTIONAL_CLASSES_MAX = 10  # as in ratings by half stars
_NUMBER = re.compile(r"[-+$€£]?\d*(?P<fraction>[.,]\d+)*(e[-+]\d+)?%?")
_SHOWN_MAX = 5


def find_classes(labels: Sequence[str], origin: Path | str) -> dict[str, int]:
    """Each class in its commonest spelling, with its count. Numbers are in order of size."""
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for label, count in Counter(labels).most_common():
        spellings.setdefault(key := fold_value(label), label)
        counts[key] += count
    if _looks_continuous(counts):
        raise LearningError(
            f"the labels of {origin} are {len(counts):,} different numbers, which looks like "
            "regression, and bqfl only classifies; group them into a few named classes, or give "
            "--label another column"
        )
    cure = "check that the labels are the right column (--label)"
    if not 2 <= len(counts) <= CLASSES_MAX:
        raise LearningError(
            f"{origin} has {len(counts)} different labels, and a task takes 2 to {CLASSES_MAX}; "
            f"{cure}"
        )
    common = [count for count in counts.values() if count >= CLASS_SAMPLES_MIN]
    if 2 * sum(common) < len(labels):
        raise LearningError(
            f"most samples of {origin} are in classes with fewer than {CLASS_SAMPLES_MIN}; add "
            f"more, or {cure}"
        )
    in_order = sorted(counts, key=lambda key: (len(key) if key.isdecimal() else 99, key))
    return {spellings[key]: counts[key] for key in in_order}


def warn_of_rare(classes: dict[str, int]) -> tuple[str, ...]:
    rare = [f"{name!r} ({count})" for name, count in classes.items() if count < CLASS_SAMPLES_MIN]
    if not rare:
        return ()
    more = f" and {len(rare) - _SHOWN_MAX} more" if len(rare) > _SHOWN_MAX else ""
    return (
        f"too few samples to test class {', '.join(rare[:_SHOWN_MAX])}{more}, so the scores leave "
        f"{'them' if rare[1:] else 'it'} out; add more, or correct the label if it is mistyped",
    )


def _looks_continuous(counts: Counter[str]) -> bool:
    """Classes are numbered from 0 or 1, or have codes that lie apart, and most have several
    samples. Ages and prices do otherwise."""
    numbers = [_NUMBER.fullmatch(key) for key in counts]
    if not all(numbers):
        return False
    rare_share = sum(count < CLASS_SAMPLES_MIN for count in counts.values()) / len(counts)
    if any(number and number["fraction"] for number in numbers):
        return len(counts) > _FRACTIONAL_CLASSES_MAX or rare_share > 0.5
    if len(counts) <= NUMBERED_CLASSES_MAX:
        return False
    wholes = [int(key) for key in counts if re.fullmatch(r"-?\d{1,18}", key)] or [0]
    span = max(wholes) - min(wholes) + 1
    if min(wholes) in (0, 1) and span == len(counts) <= CLASSES_MAX:
        return rare_share > 0.5
    return rare_share > 0.25 or span < 2 * len(counts)
