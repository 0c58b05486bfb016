"""Circuits, as plain tensorcircuit functions. Each `next(angles)` is one trained angle."""

from collections.abc import Callable, Iterator
from typing import Any

CircuitFunction = Callable[[Any, Iterator[Any], int, int], None]


def paper(circuit: Any, angles: Iterator[Any], qubits: int, layers: int) -> None:
    """The BQFL paper's circuit: a ladder of CNOTs, then RX RZ RX on each qubit."""
    for _ in range(layers):
        for qubit in range(qubits - 1):
            circuit.cnot(qubit, qubit + 1)
        for qubit in range(qubits):
            circuit.rx(qubit, theta=next(angles))
            circuit.rz(qubit, theta=next(angles))
            circuit.rx(qubit, theta=next(angles))
