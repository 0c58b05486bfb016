"""Runs a fused program in JAX. See `qnn.fusion` for the layout of the state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qnn.fusion import Program


def amplitudes(program: Program, angles: Array, inputs: Array) -> Array:
    """Maps real unit vectors [sample, basis state] to [real or imaginary, basis state, sample]."""

    def step(state: Array, operands: Any) -> tuple[Array, None]:
        matrix, rows, inverse = operands
        gathered = _permute(state, rows, inverse).reshape(len(matrix), -1)
        return (matrix @ gathered).reshape(state.shape), None

    state = jnp.concatenate([inputs.T, jnp.zeros_like(inputs.T)])
    steps = _block_matrices(program, angles), program.gathers, _inverse(program.gathers)
    state, _ = lax.scan(step, state, steps)
    state = _permute(state, program.last_gather, _inverse(program.last_gather))
    return state.reshape(2, -1, len(inputs))


def probabilities(program: Program, angles: Array, inputs: Array) -> Array:
    """The chance of each outcome, as [basis state, sample]. Qubit 0 is the highest bit."""
    parts = amplitudes(program, angles, inputs)
    return jnp.square(parts[0]) + jnp.square(parts[1])


def _block_matrices(program: Program, angles: Array) -> Array:
    """Each step's unitary U, as the real matrix [[Re U, -Im U], [Im U, Re U]]."""
    turn = (program.scale * angles[program.angle] + program.offset)[..., None, None]
    gates = jnp.cos(turn) * program.cosine + jnp.sin(turn) * program.sine
    steps, width, depth = program.angle.shape
    chains = gates[:, :, 0]
    for place in range(1, depth):
        later = gates[:, :, place]
        chains = later[..., :1] * chains[..., :1, :] + later[..., 1:] * chains[..., 1:, :]
    block = chains[:, 0]
    for qubit in range(1, width):
        size = 2 ** (qubit + 1)
        pairs = block[:, :, None, :, None] * chains[:, qubit, None, :, None, :]
        block = pairs.reshape(steps, size, size)
    return jnp.block([[block.real, -block.imag], [block.imag, block.real]])


def _inverse(rows: np.ndarray) -> np.ndarray:
    return np.argsort(rows, axis=-1).astype(np.int32)


def _take(state: Array, rows: Array) -> Array:
    return state.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_vjp
def _permute(state: Array, rows: Array, inverse: Array) -> Array:
    return _take(state, rows)


# JAX would differentiate a gather with a scatter, which is several times slower.
_permute.defvjp(
    lambda state, rows, inverse: (_take(state, rows), inverse),
    lambda inverse, cotangent: (_take(cotangent, inverse), None, None),
)
