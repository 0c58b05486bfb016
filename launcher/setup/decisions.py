"""Says what was made of a user's own data, so that a wrong guess is seen before training."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bqfl.qnn.arrays import is_colour, is_image
from bqfl.qnn.data.limits import show_shape
from bqfl.qnn.data.samples import Dataset
from bqfl.qnn.data.schema import Column

Tell = Callable[[Dataset], None]

_LISTED_MAX = 24


def describe_data(dataset: Dataset) -> Iterator[str]:
    """Nothing for data that left nothing to decide."""
    train, test, classes = len(dataset.train.labels), len(dataset.test.labels), dataset.classes
    shape = dataset.train.inputs.shape[1:]
    if not (dataset.layout or dataset.left_out or dataset.pixel_range or is_colour(shape)):
        return
    yield f"read {train + test:,} samples, of which {test:,} are for testing"
    if is_image(shape):
        black, white = dataset.pixel_range or (0, 255)
        yield f"  classes: {shorten(classes, ', ')}"
        yield (
            f"  images: {show_shape(shape[:2])} in {'colour' if is_colour(shape) else 'grey'}, "
            f"with black at {black:g} and white at {white:g}"
        )
    if layout := dataset.layout:
        yield f"  label: column {layout.label!r}, with classes {shorten(classes, ', ')}"
        for kind in dict.fromkeys(column.kind for column in dataset.schema):
            columns = [_name(column) for column in dataset.schema if column.kind == kind]
            yield f"  {kind} features: {shorten(columns, ', ')}"
        if gaps := _count_gaps(dataset):
            yield f"  gaps and rare categories, filled in: {shorten(gaps, ', ')}"
    yield f"  left out: {shorten(dataset.left_out, '; ') or 'nothing'}"


def shorten(parts: Sequence[str], separator: str) -> str:
    more = [f"and {len(parts) - _LISTED_MAX:,} more"] if len(parts) > _LISTED_MAX else []
    return separator.join([*parts[:_LISTED_MAX], *more])


def _name(column: Column) -> str:
    count = len(column.levels)
    detail = f"{count} level{'s' * (count > 1)}" if count else column.unit
    return f"{column.name} ({detail})" if detail else column.name


def _count_gaps(dataset: Dataset) -> list[str]:
    counts = np.isnan(dataset.train.inputs).sum(axis=0) + np.isnan(dataset.test.inputs).sum(axis=0)
    return [f"{c.name} ({n:,})" for c, n in zip(dataset.schema, counts, strict=True) if n]
