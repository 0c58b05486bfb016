"""Runs a fused program in JAX. See `fusion.py` for the layout of the state."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bqfl.qnn.engine.fusion import Program


def amplitudes(program: Program, angles: Array, inputs: Array) -> Array:
    """Maps real unit vectors [sample, basis state] to [real or imaginary, basis state, sample]."""
    state = jnp.concatenate([inputs.T, jnp.zeros_like(inputs.T)])
    state = _evolve(program, _get_chains(program, angles), state)
    return state.reshape(2, -1, len(inputs))


def probabilities(program: Program, angles: Array, inputs: Array) -> Array:
    """The chance of each outcome, as [basis state, sample]. Qubit 0 is the highest bit."""
    return jnp.square(amplitudes(program, angles, inputs)).sum(axis=0)


def _get_chains(program: Program, angles: Array) -> Array:
    """The product of each qubit's gates, as [step, qubit of the block, 2, 2]."""
    turn = (program.scale * angles[program.angle] + program.offset)[..., None, None]
    gates = jnp.cos(turn) * program.cosine + jnp.sin(turn) * program.sine
    return functools.reduce(lambda done, later: _times(later, done), jnp.unstack(gates, axis=2))


def _times(left: Array, right: Array) -> Array:
    """XLA's batched product is slow for 2 x 2 matrices."""
    return (left[..., :, :, None] * right[..., None, :, :]).sum(axis=-2)


def _get_matrices(chains: Array) -> Array:
    """Each step's unitary U, as the real matrix [[Re U, -Im U], [Im U, Re U]]."""
    block, *others = jnp.unstack(chains, axis=1)
    for chain in others:
        pairs = block[:, :, None, :, None] * chain[:, None, :, None, :]
        block = pairs.reshape(len(chains), 2 * block.shape[1], -1)
    return jnp.block([[block.real, -block.imag], [block.imag, block.real]])


def _take(state: Array, rows: Array | np.ndarray) -> Array:
    return state.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _forward(program: Program, chains: Array, state: Array) -> tuple[Array, tuple[Array, ...]]:
    def step(state: Array, operands: Any) -> tuple[Array, Array]:
        rows, matrix = operands
        gathered = _take(state, rows).reshape(len(matrix), -1)
        return (matrix @ gathered).reshape(state.shape), gathered

    matrices = _get_matrices(chains)
    state, history = lax.scan(step, state, (program.gathers, matrices))
    return _take(state, program.last_gather), (chains, matrices, history)


def _backward(program: Program, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array]:
    def step(cotangent: Array, operands: Any) -> tuple[Array, Array]:
        rows, matrix, gathered = operands
        before = matrix @ cotangent.reshape(gathered.shape)
        return _take(before.reshape(cotangent.shape), rows), jnp.inner(before, gathered)

    chains, matrices, history = saved
    cotangent = _take(cotangent, _invert(program.last_gather))
    undoing = _invert(program.gathers), matrices.mT, history
    cotangent, overlaps = lax.scan(step, cotangent, undoing, reverse=True)
    reduced = overlaps.reshape(len(chains), -1) @ _get_partial_traces(chains.shape[1])
    real, imaginary = jnp.unstack(reduced.reshape(*chains.shape, 2), axis=-1)
    return _times(chains.conj(), lax.complex(real, imaginary)), cotangent


def _invert(rows: np.ndarray) -> np.ndarray:
    return np.argsort(rows, axis=-1).astype(np.int32)


def _get_partial_traces(width: int) -> np.ndarray:
    """Maps a step's real matrix to a complex 2 x 2 for each qubit, with the others traced out."""
    parts = np.array([[[1, 0], [0, 1]], [[0, 1], [-1, 0]]])
    columns = [
        np.kron(np.kron(part, np.eye(2**qubit)), np.kron(entry, np.eye(2 ** (width - qubit - 1))))
        for qubit in range(width)
        for entry in np.eye(4).reshape(4, 2, 2)
        for part in parts
    ]
    return np.array(columns, np.float32).reshape(len(columns), -1).T


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _evolve(program: Program, chains: Array, state: Array) -> Array:
    return _forward(program, chains, state)[0]


_evolve.defvjp(_forward, _backward)
