"""Mixtures of Gaussians over encoded inputs, as flat vectors that can go on the chain.

Each form is normalised whatever its numbers, so a worker cannot claim a high density everywhere.
"""

import math
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.moments import Estimator, Gaussian
from bqfl.qnn.spec import Density

_FLOOR = 1e-8
_FOCUS = 16


class Mixture(Protocol):
    """A form of density: how to fit it to a shard, and to evaluate it."""

    size: int

    def fit(self, samples: Samples, reference: Samples) -> Floats: ...

    def prepare(self, values: jax.Array) -> tuple[jax.Array, ...]:
        """The work that does not depend on the inputs."""
        ...

    def get_log_densities(self, prepared: tuple[jax.Array, ...], inputs: jax.Array) -> jax.Array:
        """Weighted, as [sample, component], less a constant that all mixtures share."""
        ...


def make_mixture(density: Density, dimensions: int, class_count: int) -> Mixture:
    if density == "gaussian":
        return FullMixture(dimensions)
    return LowRankMixture(dimensions, class_count)


def _make_unused(components: int, size: int) -> Floats:
    """A row for each component, with no weight."""
    table = np.zeros((components, size // components), np.float32)
    table[:, 0] = -1e9
    return table


def _get_log_weight(samples: Samples, label: int, count: float) -> float:
    """All holders of a class describe it about equally well, but a circuit knows best the classes
    that fill its worker's shard. So the others count for far less than their share."""
    counts = np.bincount(samples.labels)
    return math.log(count) + _FOCUS * math.log(counts[label] / counts.max())


def _merge(gaussians: list[Gaussian]) -> tuple[float, Array, Array]:
    """Returns (the count, the mean, the covariance) of all together."""
    count = sum(g.size for g in gaussians)
    mean = np.average([g.mean for g in gaussians], 0, [g.size for g in gaussians])
    moments = (g.size * (g.covariance + np.outer(g.mean - mean, g.mean - mean)) for g in gaussians)
    return count, mean, np.asarray(sum(moments)) / count


class FullMixture:
    """The paper's form: five components with full covariances.

    A component is its log weight, its mean, and the upper triangle of its precision's root.
    """

    _COMPONENTS = 5

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self._triangle = np.triu_indices(dimensions)
        self.size = self._COMPONENTS * (1 + dimensions + len(self._triangle[0]))

    def fit(self, samples: Samples, reference: Samples) -> Floats:
        estimator = Estimator(reference)
        gaussians = list(estimator.estimate(samples, self._COMPONENTS))
        table = _make_unused(self._COMPONENTS, self.size)
        for index, row in enumerate(table[: len(gaussians)]):
            count, mean, covariance = _merge(gaussians[index :: self._COMPONENTS])
            variances, axes = np.linalg.eigh(covariance)
            covariance = axes * (variances.clip(0) + estimator.variance_min) @ axes.T
            root = np.linalg.inv(np.linalg.cholesky(covariance)).T
            row[:] = np.concatenate([[math.log(count)], mean, root[self._triangle]])
        return table.ravel()

    def prepare(self, values: jax.Array) -> tuple[jax.Array, ...]:
        table, size = values.reshape(self._COMPONENTS, -1), self._dimensions
        roots = jnp.zeros((self._COMPONENTS, size, size))
        roots = roots.at[:, *self._triangle].set(table[:, 1 + size :])
        log_roots = jnp.log(jnp.abs(jnp.diagonal(roots, axis1=1, axis2=2)) + _FLOOR).sum(axis=1)
        return jax.nn.log_softmax(table[:, 0]) + log_roots, table[:, 1 : 1 + size], roots

    def get_log_densities(self, prepared: tuple[jax.Array, ...], inputs: jax.Array) -> jax.Array:
        offsets, means, roots = prepared
        whitened = (inputs - means[:, None]) @ roots
        return offsets - jnp.square(whitened).sum(axis=2).T / 2


class LowRankMixture:
    """Each of a worker's classes is cut into clusters, and each cluster gets a Gaussian with
    covariance F F' + s I (probabilistic PCA).

    A component is its log weight, its class, log s, its mean, and F.
    """

    _RANK_MAX = 30

    def __init__(self, dimensions: int, class_count: int) -> None:
        self._dimensions = dimensions
        self._components = class_count
        self._rank = min(self._RANK_MAX, dimensions // 2)
        self.size = self._components * (3 + dimensions * (1 + self._rank))

    def fit(self, samples: Samples, reference: Samples) -> Floats:
        estimator, table = Estimator(reference), _make_unused(self._components, self.size)
        gaussians = estimator.estimate(samples, self._components)
        for row, (label, count, mean, covariance) in zip(table, gaussians, strict=False):
            variances, axes = np.linalg.eigh(covariance)
            factors = axes[:, -self._rank :] * np.sqrt(variances[-self._rank :].clip(0))
            head = [_get_log_weight(samples, label, count), label, math.log(estimator.variance_min)]
            row[:] = np.concatenate([head, mean, factors.ravel()])
        return table.ravel()

    def get_labels(self, values: Floats) -> Array:
        return values.reshape(self._components, -1)[:, 1].astype(int)

    def prepare(self, values: jax.Array) -> tuple[jax.Array, ...]:
        """By Woodbury's identity, only a matrix of rank x rank needs factoring."""
        table, size = values.reshape(self._components, -1), self._dimensions
        rest = jnp.exp(table[:, 2]) + _FLOOR
        factors = table[:, 3 + size :].reshape(-1, size, self._rank) / jnp.sqrt(rest)[:, None, None]
        root = jnp.linalg.cholesky(jnp.eye(self._rank) + factors.mT @ factors)
        projection = jax.scipy.linalg.solve_triangular(root, factors.mT, lower=True).mT
        log_volume = size * jnp.log(rest) / 2 + jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)
        return (
            jax.nn.log_softmax(table[:, 0]) - log_volume,
            table[:, 3 : 3 + size],
            projection,
            rest,
        )

    def get_log_densities(self, prepared: tuple[jax.Array, ...], inputs: jax.Array) -> jax.Array:
        offsets, means, projection, rest = prepared
        centred = inputs - means[:, None]
        distances = jnp.square(centred).sum(axis=2) - jnp.square(centred @ projection).sum(axis=2)
        return offsets - jnp.maximum(distances.T, 0) / (2 * rest)
