"""Circuits, as plain tensorcircuit functions. Each `next(angles)` is one trained angle."""

from collections.abc import Callable, Iterator
from typing import Any

from bqfl.qnn.errors import LearningError
from bqfl.qnn.user_code import load_module

CircuitFunction = Callable[[Any, Iterator[Any], int, int], object]


def paper(circuit: Any, angles: Iterator[Any], qubits: int, layers: int) -> None:
    """The BQFL paper's circuit: a ladder of CNOTs, then RX RZ RX on each qubit."""
    for _ in range(layers):
        for qubit in range(qubits - 1):
            circuit.cnot(qubit, qubit + 1)
        for qubit in range(qubits):
            circuit.rx(qubit, theta=next(angles))
            circuit.rz(qubit, theta=next(angles))
            circuit.rx(qubit, theta=next(angles))


def qcnn(circuit: Any, angles: Iterator[Any], qubits: int, layers: int) -> None:
    """A quantum convolutional network, after Cong, Choi and Lukin (2019).

    Each level applies `layers` convolutions, whose neighbouring pairs all share their angles, and
    then pools every second qubit into the one after it.
    """
    active = list(range(qubits))
    while len(active) > 1:
        for layer in range(layers):
            shared, start = [next(angles) for _ in range(4)], layer % 2 * (len(active) > 2)
            for left, right in zip(active[start::2], active[start + 1 :: 2], strict=False):
                for qubit, (tilt, turn) in ((left, shared[:2]), (right, shared[2:])):
                    circuit.ry(qubit, theta=tilt)
                    circuit.rz(qubit, theta=turn)
                circuit.cnot(left, right)
        pooling = next(angles)
        for source, sink in zip(active[::2], active[1::2], strict=False):
            circuit.cry(source, sink, theta=pooling)
        active = active[1::2] + active[len(active) // 2 * 2 :]


def brickwork(circuit: Any, angles: Iterator[Any], qubits: int, layers: int) -> None:
    """RY RZ on each qubit, then CNOTs laid like bricks: the depth does not grow with the qubits."""
    for _ in range(layers):
        for qubit in range(qubits):
            circuit.ry(qubit, theta=next(angles))
            circuit.rz(qubit, theta=next(angles))
        for qubit in (*range(0, qubits - 1, 2), *range(1, qubits - 1, 2)):
            circuit.cnot(qubit, qubit + 1)


SHIPPED: dict[str, CircuitFunction] = {"paper": paper, "qcnn": qcnn, "brickwork": brickwork}


def load_function(code: bytes, name: str, origin: str) -> CircuitFunction:
    if not callable(function := getattr(load_module(code, origin), name, None)):
        raise LearningError(f"{origin} has no function {name}(circuit, angles, qubits, layers)")
    return function  # type: ignore[no-any-return]
