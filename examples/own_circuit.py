"""A circuit of your own: `bqfl run --circuit examples/own_circuit.py:ising --layers 4`."""

from collections.abc import Iterator
from typing import Any


def ising(circuit: Any, angles: Iterator[float], qubits: int, layers: int) -> None:
    """`circuit` is a tensorcircuit Circuit, and each `next(angles)` is one trained angle."""
    for _ in range(layers):
        coupling = next(angles)  # shared by the whole layer
        for qubit in range(qubits - 1):
            circuit.rzz(qubit, qubit + 1, theta=2 * coupling)
        for qubit in range(qubits):
            circuit.ry(qubit, theta=next(angles))
