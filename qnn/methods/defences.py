"""The shipped defences. `ScoreAndClip` is the default, and the rest are for comparison."""

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.base import Defence, Score, Shared, Update, Updates
from bqfl.qnn.methods.roles import Validator

_PIECES, _PIECE_SIZE_MIN = 100, 4096


class ScoreAndClip(Defence, frozen=True):
    """Validators score each update as its strategy says, and a long one is clipped."""

    clip: float = 2.0  # times the length that validators expect, or else the median length

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        return validator.strategy.score(validator, shared, update)

    def combine(self, shared: Shared, updates: Updates) -> Array:
        lengths = np.linalg.norm(updates.values, axis=1)
        median = np.sort(lengths)[(updates.count - 1) // 2]
        expected = updates.expected_norms
        room = self.clip * np.where(np.isfinite(expected), expected, median)
        shares = updates.weights / updates.weights.sum()
        return (shares * np.where(lengths > room, room / lengths, 1)) @ updates.values


class Median(Defence, frozen=True):
    """Takes the median of each parameter (Yin et al., 2018)."""

    def combine(self, shared: Shared, updates: Updates) -> Array:
        return np.median(updates.values, axis=0)


class TrimmedMean(Defence, frozen=True):
    """For each parameter, drops the f highest and f lowest values (Yin et al., 2018)."""

    def combine(self, shared: Shared, updates: Updates) -> Array:
        trimmed = np.minimum(updates.faulty_max, (updates.count - 1) // 2)
        places = _get_places(updates)
        is_kept = (trimmed <= places) & (places < updates.count - trimmed)
        return np.average(np.sort(updates.values, axis=0), axis=0, weights=is_kept)


class MultiKrum(Defence, frozen=True):
    """Averages the n - f updates that lie closest to their neighbours (Blanchard et al., 2017)."""

    def combine(self, shared: Shared, updates: Updates) -> Array:
        values, honest = updates.values, updates.count - updates.faulty_max
        # A piece at a time, since all the differences between a CNN's updates would fill gigabytes.
        width = max(_PIECE_SIZE_MIN, values.shape[1] // _PIECES)
        pieces = np.split(values, range(width, values.shape[1], width), axis=1)
        squares = sum(np.sum((piece[:, None] - piece) ** 2, axis=2) for piece in pieces)
        distances = np.sort(squares, axis=1)
        is_near = _get_places(updates) <= np.maximum(1, honest - 2)  # the nearest is itself
        ranks = np.argsort(np.argsort(np.sum(distances * is_near, axis=1), kind="stable"))
        return np.average(values, axis=0, weights=ranks < np.maximum(1, honest))


def _get_places(updates: Updates) -> Array:
    """0, 1, 2 and so on, for each update."""
    return np.argsort(np.zeros_like(updates.weights), kind="stable")
