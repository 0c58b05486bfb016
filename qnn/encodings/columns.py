"""Turns one column of a table into features. All that it reads of the column is a histogram."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bqfl.qnn.arrays import Array

_KNOT_COUNT = 33
_EXTREMES_SHARE, _EXTREMES_MAX = 0.02, 2  # of the values at each end, which give no knot
_STEP_MULTIPLE_MAX = 4  # of the median step between knots
_DEVIATIONS_MAX = 6  # from end to end, so that a column that seldom varies does not loom large
_SENTINEL_RANGES_MIN = 10  # its distance from the other values, against their range
_FLAG_HEIGHT = 1.5  # in deviations of a number


class Histogram(NamedTuple):
    """A column's values in order, how often each occurs, and the gaps. Those of shards add up."""

    values: Array
    counts: Array
    gaps: int

    @classmethod
    def of(cls, cells: Array) -> Self:
        known = cells[~np.isnan(cells)]
        return cls(*np.unique(known, return_counts=True), len(cells) - len(known))

    def get_quantiles(self, count: int) -> Array:
        """Evenly spaced, and short of the most extreme values, which may be slips or give
        somebody away."""
        total = int(self.counts.sum())
        margin = min(int(_EXTREMES_SHARE * total), _EXTREMES_MAX)
        ranks = np.linspace(margin, total - 1 - margin, count if total else 0).round()
        return np.asarray(self.values[np.searchsorted(self.counts.cumsum(), ranks, "right")])

    def get_moments(self, heights: Array) -> tuple[float, float]:
        """(mean, deviation) of a function that has these heights at the values."""
        mean = float(np.average(heights, weights=self.counts))
        return mean, float(np.average((heights - mean) ** 2, weights=self.counts)) ** 0.5


class Curve(NamedTuple):
    """A function of a cell: straight between the knots, and level beyond them."""

    knots: Array
    heights: Array
    gap_height: float = 0.0

    def __call__(self, cells: Array) -> Array:
        heights = np.interp(cells, self.knots, self.heights)
        return np.asarray(np.where(np.isnan(cells), self.gap_height, heights))


def make_curves(histogram: Histogram, is_category: bool) -> Iterator[Curve]:
    """One for a number, or one for each level of a category, and then one that flags the gaps.

    Each has a mean of 0, which is also what fills a gap.
    """
    values, counts, gaps = histogram
    if not len(values):
        return
    sentinels = values[:0]
    if is_category and len(values) > 2:
        for value, share in zip(values, counts / counts.sum(), strict=True):
            yield Curve(value + np.arange(-1, 2), _FLAG_HEIGHT * (np.array([0, 1, 0]) - share))
    else:
        sentinels = _find_sentinels(histogram)
        is_real = ~np.isin(values, sentinels)
        gaps += int(counts[~is_real].sum())
        if curve := _scale(Histogram(values[is_real], counts[is_real], gaps)):
            yield _treat_as_gaps(sentinels, curve)
    if gaps:
        share = gaps / (counts.sum() + histogram.gaps)
        flag = Curve(np.zeros(1), np.array([-_FLAG_HEIGHT * share]), _FLAG_HEIGHT * (1 - share))
        yield _treat_as_gaps(sentinels, flag)


def _scale(histogram: Histogram) -> Curve | None:
    """Standardises a number, once its long tails and wide empty stretches have been shortened."""
    knots = np.unique(histogram.get_quantiles(_KNOT_COUNT))
    if len(knots) < 2:
        return None
    steps = np.diff(knots := _round(knots))
    steps = np.minimum(steps, _STEP_MULTIPLE_MAX * np.quantile(steps, 0.5, method="lower"))
    heights = np.append(0, steps.cumsum()) / steps.sum()
    mean, deviation = histogram.get_moments(np.interp(histogram.values, knots, heights))
    return Curve(knots, (heights - mean) / max(deviation, 1 / _DEVIATIONS_MAX))


def _round(knots: Array) -> Array:
    """To the decimal place of the step to the nearest other knot. Knots are published, and the
    further digits would only point to somebody's row."""
    steps = np.diff(knots := knots.astype(float), prepend=-np.inf, append=np.inf)
    units = 10 ** np.floor(np.log10(np.minimum(steps[:-1], steps[1:])))
    return np.unique(np.floor(knots / units + 0.5) * units)


def _find_sentinels(histogram: Histogram) -> Array:
    """Values such as -9999, which recur far from all the rest, and stand for a gap."""
    values, counts, _ = histogram
    inner = Histogram(values[1:-1], counts[1:-1], 0).get_quantiles(2)
    if len(np.unique(inner)) < 2:
        return values[:0]
    distances = np.maximum(inner[0] - values, values - inner[1])
    return np.asarray(values[(counts > 1) & (distances > _SENTINEL_RANGES_MIN * np.ptp(inner))])


def _treat_as_gaps(sentinels: Array, curve: Curve) -> Curve:
    """Gives the curve the height of a gap at just those values."""
    edges = np.nextafter(sentinels, [[-np.inf], [np.inf]])
    knots = np.unique([*curve.knots, *sentinels, *edges.ravel()])
    heights = np.where(np.isin(knots, sentinels), curve.gap_height, curve(knots))
    return Curve(knots, heights, curve.gap_height)
