"""Gaussians that describe a worker's classes, and give none of its samples away.

Each starts from the reference set, which all members hold. A large class then corrects it through
sums to which no sample adds more than a set length, under noise at least that strong. Nothing else
is read from the samples: even the clusters' centres come from the reference set.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.secret import derive_random

CLASS_SAMPLES_MIN = 64  # a smaller class could add nothing but noise, and is not read at all

_CLUSTER_SAMPLES_MIN = 400
# Noise, as a multiple of the most that one sample adds to a sum.
_MEAN_NOISE, _SCATTER_NOISE = 3.0, 1.0
_RADIUS_SHARE = 0.7  # of a reference sample's usual distance from the mean of its class
_AXES_MAX = 100  # noise grows with their number, and the rest hold little
_POOLED_WEIGHT = 4  # in reference samples, since a class may have only one
_FLOOR_AXES = 30


class Gaussian(NamedTuple):
    """One class of a shard, or one cluster of it."""

    label: int
    size: float  # in samples
    mean: Array
    covariance: Array  # noise may have made some of its variances negative


class Estimator:
    """Fits noisy Gaussians to a shard, starting from the reference set."""

    def __init__(self, reference: Samples) -> None:
        self._reference = reference
        self._by_class = {
            label: reference.inputs[reference.labels == label].astype(float)
            for label in np.unique(reference.labels)
        }
        offsets = np.concatenate([each - each.mean(axis=0) for each in self._by_class.values()])
        self._pooled = offsets.T @ offsets / len(offsets)
        variances, axes = np.linalg.eigh(self._pooled)
        self._axes = axes[:, -_AXES_MAX:]
        self._radius = _RADIUS_SHARE * np.sqrt(np.trace(self._pooled) + 1e-12)
        # Clipping narrows a spread, by about as much as it does that of the reference set.
        squares = np.square(offsets).sum(axis=1) + 1e-12
        self._widening = squares.sum() / np.minimum(squares, self._radius**2).sum()
        # Few samples understate the spread outside their own span.
        small = variances[: -min(_FLOOR_AXES, len(variances) // 2)].mean()
        self.variance_min = float(2 * small + variances.mean() / len(offsets) ** 0.5 + 1e-6)

    def estimate(self, samples: Samples, count_max: int) -> Iterator[Gaussian]:
        """One for each class, or more for a large class while `count_max` allows."""
        from scipy.cluster.vq import kmeans2, vq

        labels = np.unique(samples.labels)
        for label in labels:
            own, known = samples.take(samples.labels == label), self._by_class[label]
            offsets = known - (centres := known.mean(axis=0, keepdims=True))
            prior = offsets.T @ offsets + _POOLED_WEIGHT * self._pooled
            prior /= len(known) + _POOLED_WEIGHT
            if len(own.labels) < CLASS_SAMPLES_MIN:
                yield Gaussian(label, len(own.labels), centres[0], prior)
                continue
            count = min(
                count_max // len(labels),
                len(own.labels) // _CLUSTER_SAMPLES_MIN,
                len(np.unique(known, axis=0)),
            )
            if count > 1:
                centres, _ = kmeans2(known, count, minit="++", rng=np.random.default_rng(0))
            # Tasks that agree in all this send the same numbers, so noise cannot be averaged out.
            random = derive_random(own.digest(), self._reference.digest(), b"%d" % len(centres))
            clusters, _ = vq(own.inputs.astype(float), centres)
            for cluster, centre in enumerate(centres):
                size, shift, covariance = self._correct(
                    own.inputs[clusters == cluster] - centre, prior, random
                )
                yield Gaussian(label, size, centre + shift, covariance)

    def _correct(
        self, offsets: Array, prior: Array, random: np.random.Generator
    ) -> tuple[float, Array, Array]:
        """Returns (the count, the mean, the covariance) of offsets from a cluster's centre."""
        radius, size = self._radius, len(prior)
        offsets = offsets / np.maximum(1, np.linalg.norm(offsets, axis=1, keepdims=True) / radius)
        count = max(1.0, len(offsets) + random.normal(0, _MEAN_NOISE))
        total = offsets.sum(axis=0) + random.normal(0, _MEAN_NOISE * radius, size)
        noise = random.normal(0, _SCATTER_NOISE * radius**2, (size, size))
        scatter = self._widening * (offsets.T @ offsets + (noise + noise.T) / 2)
        # Of the departure from the prior, keep what stands out. Noise alone reaches to the edge of
        # Wigner's semicircle.
        excess, axes = np.linalg.eigh(self._axes.T @ (scatter - count * prior) @ self._axes)
        edge = self._widening * _SCATTER_NOISE * radius**2 * np.sqrt(2 * len(excess))
        excess, axes = np.sign(excess) * np.sqrt((excess**2 - edge**2).clip(0)), self._axes @ axes
        # Likewise for the mean, by James and Stein's estimator.
        mean = total / count * max(0, 1 - size * (_MEAN_NOISE * radius) ** 2 / (total @ total))
        return count, mean, prior + axes * (excess / count) @ axes.T - np.outer(mean, mean)
