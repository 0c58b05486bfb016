"""The model of `inf`: every worker's circuit and density, side by side.

A worker's slot is [weight, circuit, density]. For an input x the circuits' output states are mixed
with weights in proportion to weight * density(x). Expectation values are linear in the state, so
mixing them gives the same answer without ever building a density matrix.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.arrays import Floats
from bqfl.qnn.methods.densities import Mixture
from bqfl.qnn.model import map_chunks
from bqfl.qnn.networks.quantum import QuantumNetwork

Prepared = tuple[jax.Array, jax.Array, tuple[jax.Array, ...]]


class Ensemble:
    """Predicts with all the workers' circuits, trusting each where its density is high."""

    def __init__(self, network: QuantumNetwork, mixture: Mixture) -> None:
        self.network = network
        self.mixture = mixture
        self.slot_size = 1 + network.size + mixture.size
        self._prepare = jax.jit(jax.vmap(self._prepare_slot))
        self._log_chances = jax.jit(self._mix)
        self._log_densities = jax.jit(self._get_log_densities)
        self._get_prepared = functools.lru_cache(1)(
            lambda content: self._prepare(
                np.frombuffer(content, np.float32).reshape(-1, self.slot_size)
            )
        )

    def initialise(self, seed: int) -> Floats:
        return self.join(self.network.initialise(seed), np.zeros(self.mixture.size, np.float32))

    def join(self, circuit: Floats, density: Floats) -> Floats:
        """The chain fills in the weight."""
        return np.concatenate([np.ones(1, np.float32), circuit, density])

    def split(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Returns (the circuits, the densities), with a row for each slot."""
        slots = parameters.reshape(-1, self.slot_size)
        return slots[:, 1 : 1 + self.network.size], slots[:, 1 + self.network.size :]

    def log_probabilities(self, parameters: Floats, inputs: Floats) -> Floats:
        prepared = self._get_prepared(parameters.tobytes())
        return map_chunks(lambda x: self._log_chances(prepared, x), self.network.chunk_size, inputs)

    def log_densities(self, parameters: Floats, inputs: Floats) -> Floats:
        """Times each slot's weight, as [sample, slot, component]."""
        prepared = self._get_prepared(parameters.tobytes())
        return map_chunks(
            lambda x: self._log_densities(prepared, x), self.network.chunk_size, inputs
        )

    def get_shares(self, parameters: Floats, inputs: Floats) -> Floats:
        """Each slot's weight in the mixture, as [sample, slot]."""
        return np.asarray(_to_shares(jnp.asarray(self.log_densities(parameters, inputs))))

    def _prepare_slot(self, slot: jax.Array) -> Prepared:
        weight, circuit, density = jnp.split(slot, [1, 1 + self.network.size])
        return jnp.log(weight), circuit, self.mixture.prepare(density)

    def _get_log_densities(self, prepared: Prepared, inputs: jax.Array) -> jax.Array:
        log_weights, _, densities = prepared
        each = jax.vmap(self.mixture.get_log_densities, (0, None), 1)(densities, inputs)
        return jnp.nan_to_num(each + log_weights, nan=-1e30, neginf=-1e30, posinf=-1e30)

    def _mix(self, prepared: Prepared, inputs: jax.Array) -> jax.Array:
        network = self.network
        shares = _to_shares(self._get_log_densities(prepared, inputs))
        values = jax.lax.map(
            lambda c: network.measure(c, network.get_outcomes(c, inputs)), prepared[1]
        )
        return jax.nn.log_softmax(network.to_logits((shares.T[..., None] * values).sum(axis=0)))


def _to_shares(log_densities: jax.Array) -> jax.Array:
    return jax.nn.softmax(jax.nn.logsumexp(log_densities, axis=2))
