"""Turns a table's rows into vectors: their features, and a constant in the spare amplitudes.

Normalising would lose a row's length, but its size against the constant keeps it.
"""

import math
from collections.abc import Callable

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.encodings.columns import Curve
from bqfl.qnn.encodings.scaling import get_scaling
from bqfl.qnn.spec import Feature, Inputs, Scaling

# Whole multiples of these have exact products, so every BLAS gives the same states.
AXIS_UNIT, _FEATURE_UNIT = 2**-15, 2**-20

# Against a typical row's length. The greater it is, the nearer the model is to a linear one.
_CONSTANT_WEIGHT, _PLAIN_CONSTANT_WEIGHT = 2.0, 3.0
_DEVIATIONS_MAX = 1e6  # keeps an absurd value from overflowing


def make_row_mapping(inputs: Inputs, reference: Array) -> Callable[[Array], Array]:
    scaling, size = inputs.scaling, 2**inputs.qubits
    if not (scaling and scaling.features):
        return _make_plain_mapping(inputs, reference)
    curves = [(feature.column, _unpack_curve(feature)) for feature in scaling.features]
    axes = np.frombuffer(scaling.axes, "<i2").reshape(len(curves), -1) * AXIS_UNIT

    def to_vectors(rows: Array) -> Array:
        features = np.array([curve(rows[:, index].astype(float)) for index, curve in curves]).T
        if axes.size:
            features = np.round(features / _FEATURE_UNIT) @ axes * _FEATURE_UNIT
        spare = size - features.shape[1]
        constant = _CONSTANT_WEIGHT / math.sqrt(spare)
        return np.pad(features, [(0, 0), (0, spare)], constant_values=constant)

    return to_vectors


def pack_curve(column: int, curve: Curve) -> Feature:
    knots, heights = curve.knots.astype("<f8"), curve.heights.astype("<f4")
    return Feature(column, knots.tobytes(), heights.tobytes(), float(np.float32(curve.gap_height)))


def _unpack_curve(feature: Feature) -> Curve:
    heights = np.frombuffer(feature.heights, "<f4").astype(float)
    return Curve(np.frombuffer(feature.knots, "<f8"), heights, feature.gap_height)


def is_sound(scaling: Scaling, width: int, qubits: int) -> bool:
    """Whether a scaling from somebody's file is one for samples of so many values."""
    count = len(scaling.features)
    kept, rest = divmod(len(scaling.axes), 2 * count or 1) if scaling.axes else (count, 0)
    return (
        len(scaling.centre) == len(scaling.spread) == 8 * width
        and bool(np.isfinite(np.frombuffer(scaling.centre, "<f8")).all())
        and bool((np.frombuffer(scaling.spread, "<f8") > 0).all())
        and kept.bit_length() <= qubits
        and not rest
        and all(_is_sound_feature(feature, width) for feature in scaling.features)
    )


def _is_sound_feature(feature: Feature, width: int) -> bool:
    count = len(feature.knots) // 8
    if not count or (len(feature.knots), len(feature.heights)) != (8 * count, 4 * count):
        return False
    curve = _unpack_curve(feature)
    is_rising = (curve.knots[:-1] < curve.knots[1:]).all()
    is_bounded = (np.abs(np.r_[curve.heights, curve.gap_height]) <= _DEVIATIONS_MAX).all()
    is_finite = np.isfinite(curve.knots).all()
    return 0 <= feature.column < width and bool(is_rising and is_bounded and is_finite)


def _make_plain_mapping(inputs: Inputs, reference: Array) -> Callable[[Array], Array]:
    """For models from release 0.2.0, whose features are the columns, standardised."""
    features, size = reference.shape[1], 2**inputs.qubits
    mean, spread = get_scaling(inputs, reference)
    kept = min(features, size - 1)
    constant = _PLAIN_CONSTANT_WEIGHT * math.sqrt(kept / (size - kept))

    def to_vectors(rows: Array) -> Array:
        standard = np.nan_to_num((rows - mean) / spread).clip(-_DEVIATIONS_MAX, _DEVIATIONS_MAX)
        if features > kept:  # neighbouring features share an amplitude
            starts = np.arange(kept) * features // kept
            standard = np.add.reduceat(standard, starts, axis=1) * math.sqrt(kept / features)
        return np.pad(standard, [(0, 0), (0, size - kept)], constant_values=constant)

    return to_vectors
