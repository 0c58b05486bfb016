"""Chooses a table's features, once, when its task is made.

It reads only statistics that add up over shards: each column's histogram, each feature's sum for
each class, and for a wide table the sums of the features' products.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.schema import Column
from bqfl.qnn.encodings.columns import Curve, Histogram, make_curves
from bqfl.qnn.encodings.rows import AXIS_UNIT, pack_curve
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Scaling

_ROWS_MAX = 2**14  # read in all; more would change little
_FEATURES_MAX = 1024  # of the most telling, unless the qubits have room for more
_SMALL_ROOM = 31
_CLASSES_PER_SQUARE, _SQUARE_LENGTH_MAX = 3, 4


class _Candidate(NamedTuple):
    """A feature, with what is known of it."""

    column: int
    curve: Curve
    variance: float
    f_ratio: float  # of the variance between classes to what chance would give


def fit_scaling(samples: Samples, schema: Sequence[Column], qubits: int) -> Scaling:
    """Rows then fit on the qubits. Their mean square length is 1, or more with many classes,
    whose borders need to curve more."""
    rows, labels = _thin_out(samples)
    sizes, candidates, summaries = np.bincount(labels), [], []
    categories = {index for index, column in enumerate(schema) if column.kind == "category"}
    for index in range(rows.shape[1]):
        histogram = Histogram.of(cells := rows[:, index].astype(float))
        summaries.append(_summarise(histogram))
        for curve in make_curves(histogram, index in categories):
            variance = float(np.square(heights := curve(cells)).mean())
            between = (np.bincount(labels, heights) ** 2 / sizes).sum() / max(len(sizes) - 1, 1)
            candidates.append(_Candidate(index, curve, variance, between / variance))
    if not candidates:
        raise LearningError("no column varies among the training samples; add samples or columns")
    length = math.sqrt(np.clip(len(sizes) / _CLASSES_PER_SQUARE, 1, _SQUARE_LENGTH_MAX))
    room = _count_room(qubits)
    chosen = _weigh(candidates, len(sizes), max(_FEATURES_MAX, room))
    centre, spread = np.array(summaries, "<f8").T
    axes = b""
    if len(chosen) > room:
        features = np.array([curve(rows[:, index].astype(float)) for index, curve in chosen]).T
        directions = _find_axes(features, labels, room)
        axes = np.round(directions / AXIS_UNIT).clip(-32767, 32767).astype("<i2").tobytes()
        length /= math.sqrt(np.square(features @ directions).sum(axis=1).mean())
    packed = tuple(pack_curve(index, _multiply(curve, length)) for index, curve in chosen)
    return Scaling(centre.tobytes(), spread.tobytes(), packed, axes)


def _count_room(qubits: int) -> int:
    """A readout sees features best if half the amplitudes are spare. Few qubits can spare one."""
    return max(1 << qubits - 1, min((1 << qubits) - 1, _SMALL_ROOM))


def _thin_out(samples: Samples) -> Samples:
    """Evenly spaced rows of each large class. The classes are numbered anew, with none empty."""
    classes, labels = np.unique(samples.labels, return_inverse=True)
    members = (np.flatnonzero(labels == label) for label in range(len(classes)))
    share = _ROWS_MAX / len(classes)
    rows = np.concatenate([each[:: math.ceil(len(each) / share)] for each in members])
    return Samples(samples.inputs[rows], labels[rows])


def _summarise(histogram: Histogram) -> tuple[float, float]:
    """(median, deviation), by which later data in other units can be told. The extremes are
    clipped, or the deviation would give an outlier away."""
    if not len(histogram.values):
        return 0.0, math.inf
    low, median, high = histogram.get_quantiles(3).tolist()
    deviation = histogram.get_moments(histogram.values.clip(low, high) - median)[1]
    return median, deviation or max(abs(median), 1)


def _weigh(
    candidates: Sequence[_Candidate], class_count: int, count_max: int
) -> list[tuple[int, Curve]]:
    """Shrinks the features whose class means differ by no more than chance, or hundreds of idle
    columns would drown a few telling ones. None vanishes, since it may tell beside another."""
    ratios = np.array([each.f_ratio for each in candidates])
    by_chance = 1 + math.log(len(ratios)) / max(class_count - 1, 1)
    evidence = 1 - by_chance / np.maximum(ratios, by_chance)
    squares = evidence + evidence.mean() + 1 / len(ratios)
    best = np.sort(np.argsort(-ratios, kind="stable")[:count_max]).tolist()
    total = sum(squares[i] * candidates[i].variance for i in best)
    return [
        (candidates[i].column, _multiply(candidates[i].curve, math.sqrt(squares[i] / total)))
        for i in best
    ]


def _multiply(curve: Curve, factor: float) -> Curve:
    return Curve(curve.knots, factor * curve.heights, factor * curve.gap_height)


def _find_axes(features: Array, labels: Array, count: int) -> Array:
    """Principal axes, as [feature, axis]. The spread of the class means counts for as much as
    all other spread, so that the directions between them are kept."""
    means = np.array([features[labels == label].mean(axis=0) for label in np.unique(labels)])
    scatters = (part.T @ part for part in (features, means))
    _, axes = np.linalg.eigh(sum(each / (np.trace(each) or 1) for each in scatters))
    axes = axes[:, : -count - 1 : -1]
    return np.asarray(axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(count)]))
