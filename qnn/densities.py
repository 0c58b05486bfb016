"""Mixtures of Gaussians over encoded inputs, as flat vectors that can go on the chain.

Each form is normalised whatever its numbers, so a worker cannot claim a high density everywhere.
"""

import math
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from qnn.arrays import Array, Floats
from qnn.data.samples import Samples
from qnn.spec import Density

_FLOOR = 1e-8
_VARIANCE_MIN = 1e-4  # or a speck on a pixel that is always dark decides the whole mixture


class Mixture(Protocol):
    size: int

    def fit(self, samples: Samples) -> Floats: ...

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


class FullMixture:
    """The paper's: five components with full covariances.

    A component is its log weight, its mean, and the upper triangle of its precision's root.
    """

    _COMPONENTS = 5

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self._triangle = np.triu_indices(dimensions)
        self.size = self._COMPONENTS * (1 + dimensions + len(self._triangle[0]))

    def fit(self, samples: Samples) -> Floats:
        from sklearn.mixture import GaussianMixture

        inputs = np.resize(
            samples.inputs, (max(len(samples.labels), self._COMPONENTS), self._dimensions)
        )
        fitted = GaussianMixture(
            self._COMPONENTS, tol=0.1, reg_covar=_VARIANCE_MIN, random_state=0
        ).fit(inputs.astype(float))
        roots = fitted.precisions_cholesky_[:, *self._triangle]
        columns = np.log(fitted.weights_), fitted.means_, roots
        return np.column_stack(columns).astype(np.float32).ravel()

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
    _CLUSTER_SAMPLES_MIN = 200

    def __init__(self, dimensions: int, class_count: int) -> None:
        self._dimensions = dimensions
        self._components = class_count
        self._rank = min(self._RANK_MAX, dimensions // 2)
        self.size = self._components * (3 + dimensions * (1 + self._rank))

    def fit(self, samples: Samples) -> Floats:
        from scipy.cluster.vq import kmeans2

        table = np.zeros((self._components, self.size // self._components), np.float32)
        table[:, 0] = -1e9  # components that stay unused
        labels, rows = np.unique(samples.labels), iter(table)
        for label in labels:
            inputs = samples.inputs[samples.labels == label].astype(float)
            count = min(self._components // len(labels), len(inputs) // self._CLUSTER_SAMPLES_MIN)
            clusters = np.zeros(len(inputs))
            if count > 1:
                _, clusters = kmeans2(inputs, count, minit="++", rng=np.random.default_rng(0))
            for cluster in np.unique(clusters):
                next(rows)[:] = self._fit_component(inputs[clusters == cluster], label)
        return table.ravel()

    def _fit_component(self, inputs: Array, label: int) -> Array:
        variances, axes = np.linalg.eigh(np.cov(inputs.T, bias=True))
        # Few samples understate the spread outside their own span.
        rest = variances[: -self._rank].mean() + variances.mean() / len(inputs) ** 0.5 + 1e-6
        factors = axes[:, -self._rank :] * np.sqrt(variances[-self._rank :].clip(0))
        head = [math.log(len(inputs)), label, math.log(rest)]
        return np.concatenate([head, inputs.mean(axis=0), factors.ravel()])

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
