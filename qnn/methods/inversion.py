"""What a curious member can do with another's gradient: try to rebuild a sample from it.

The gradient of the trained observable, for one class, is a weighted sum of the batch's outcome
probabilities, and the gradient of the bias is the sum of the weights. Where one sample outweighs
the rest, their quotient is that sample's outcome probabilities. The circuit is public, so what
remains is phase retrieval, helped by knowing what the reference images look like.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine import execution as engine
from bqfl.qnn.engine.fusion import fuse
from bqfl.qnn.spec import OBSERVABLE_GAIN, Circuit

_STEPS = 300
_PRIOR_WEIGHTS = (0.0, 1e-4, 1e-3)  # a clean update needs no prior, and a noisy one needs a lot


class Inverter:
    """Rebuilds samples from gradients, to measure what an update leaks."""

    def __init__(self, circuit: Circuit, reference: Samples) -> None:
        """`reference` holds encoded states."""
        self._circuit = circuit
        self._reference = reference
        size, program = 2**circuit.qubits, fuse(circuit)
        self._get_unitary = jax.jit(lambda a: engine.amplitudes(program, a, jnp.eye(size)))
        centre = reference.inputs.mean(axis=0)
        precision = np.linalg.inv(np.cov(reference.inputs.T) + 1e-4 * np.eye(size))
        optimiser = optax.adam(optax.linear_schedule(0.02, 0.001, _STEPS))

        def misfit(
            image: jax.Array, unitary: jax.Array, target: jax.Array, prior: jax.Array
        ) -> jax.Array:
            moduli = jnp.sqrt(jnp.square(unitary @ image).sum(axis=0) + 1e-9)
            strangeness = (image - centre) @ precision @ (image - centre)
            return jnp.add(jnp.square(moduli - target).sum(), prior * strangeness)

        def retrieve(start: jax.Array, *problem: jax.Array) -> tuple[jax.Array, jax.Array]:
            def step(
                _: int, carry: tuple[jax.Array, optax.OptState]
            ) -> tuple[jax.Array, optax.OptState]:
                change, state = optimiser.update(jax.grad(misfit)(carry[0], *problem), carry[1])
                return jnp.maximum(carry[0] + change, 0), state

            image, _ = jax.lax.fori_loop(0, _STEPS, step, (start, optimiser.init(start)))
            return image / jnp.linalg.norm(image), misfit(image, *problem)

        over_starts = jax.vmap(retrieve, (0, None, None, None))
        over_targets = jax.vmap(over_starts, (None, None, 0, None))
        self._retrieve = jax.jit(jax.vmap(over_targets, (None, None, None, 0)))

    def rebuild(self, parameters: Floats, gradient: Floats, label_counts: Array) -> Floats:
        """Guesses at the batch's states, one for each class of the task and weight of prior."""
        angle_count, size = self._circuit.angle_count, 2**self._circuit.qubits
        table = gradient[angle_count:].reshape(size + 1, -1)
        outcomes = (table[:-1] / (OBSERVABLE_GAIN * table[-1] + 1e-12) + 1).T.clip(1e-9)
        targets = np.sqrt(outcomes / outcomes.sum(axis=1, keepdims=True))
        inputs, labels = self._reference
        own = [inputs[labels == label] for label in np.flatnonzero(label_counts)]
        starts = np.array([start for images in own for start in (images.mean(axis=0), *images[:3])])
        unitary = self._get_unitary(parameters[:angle_count])
        images, misfits = self._retrieve(starts, unitary, targets, np.array(_PRIOR_WEIGHTS))
        best = np.asarray(misfits).argmin(axis=-1)[..., None, None]
        return np.take_along_axis(np.asarray(images), best, axis=2).reshape(-1, size)
