"""Scores a gradient on a table, where a few reference rows give no direction to rely on.

It asks instead whether the update is as near to the expected one as chance allows, and whether it
pulls against the model as wrong labels would.
"""

import math

import numpy as np

from bqfl.qnn.arrays import Array, dot, norm
from bqfl.qnn.methods.base import Score, Shared, Update
from bqfl.qnn.methods.roles import Validator

_DISTANCE_MAX = 2.5  # times what chance gives; the quality there is 0
_REVERSAL_MAX = 0.3  # of the way from right labels to wrong ones; likewise
_CHANCE_DEVIATIONS = 4  # that lengthen that way
_ROOM = 0.6  # of an honest update's length; the defence clips at twice the room


def score_table_gradient(validator: Validator, shared: Shared, update: Update) -> Score:
    """The worse of those two measures. The task's loss must have decay, and so a readout."""
    site, parameters, counts = validator.site, shared.parameters, update.label_counts
    assert site.spec.loss
    labels, count = validator.reference.labels, int(counts.sum())
    log_chances = validator.log_probabilities(parameters).astype(float)
    errors = np.exp(log_chances) - np.eye(len(counts))[labels]
    expected, pulls = (
        validator.expected_gradient(parameters, counts),
        site.blur.get_pulls(parameters),
    )
    surprise, blur = update.values - expected, site.spec.blur / count
    if not (length := norm(update.values / pulls)):
        return Score(-1.0, 0.0)

    # A sample adds about its error to each angle and to each outcome's weights.
    entries = shared.angle_count + 2**site.spec.inputs.qubits
    sampling = _get_variance(np.square(errors).sum(axis=1), 1.0, labels, counts)
    chance = math.sqrt(blur**2 * len(parameters) + entries * sampling)
    nearness = (_DISTANCE_MAX - norm(surprise / pulls) / chance) / (_DISTANCE_MAX - 1)

    # Along the readout itself, a sample's gradient is its errors times its logits.
    logits = log_chances - np.log(site.spec.loss.class_sizes)
    logits -= logits.mean(axis=1, keepdims=True)
    readout = parameters[shared.angle_count :]
    squares = np.square((errors * logits).sum(axis=1))
    sampling = _get_variance(squares, float(np.square(logits).mean()), labels, counts)
    way = _get_margin(logits, labels, counts)
    way += _CHANCE_DEVIATIONS * math.sqrt((blur * norm(readout)) ** 2 + sampling)
    reversal = dot(surprise[shared.angle_count :], readout) / way if readout.any() else 0.0

    room = _ROOM * math.hypot(norm(expected / pulls), chance) * norm(update.values) / length
    return Score(max(-1.0, min(1.0, nearness, 1 - reversal / _REVERSAL_MAX)), room)


def _get_variance(squares: Array, worst: float, labels: Array, counts: Array) -> float:
    """Of a batch's mean less the reference set's, for a quantity with those `squares` on the
    reference samples. Each class is granted one sample more, with the `worst`."""
    sizes = np.bincount(labels, minlength=len(counts)) + 1
    means = (np.bincount(labels, squares, len(counts)) + worst) / sizes
    return float((means * (counts + counts**2 / sizes)).sum() / counts.sum() ** 2)


def _get_margin(logits: Array, labels: Array, counts: Array) -> float:
    """How much higher a declared class's logit is on its own samples than on the others."""
    margins = [
        counts[label] * (logits[is_own, label].mean() - logits[~is_own, label].mean())
        for label in np.flatnonzero(counts)
        if (is_own := labels == label).any()
    ]
    return max(0.0, float(sum(margins) / counts.sum()))
