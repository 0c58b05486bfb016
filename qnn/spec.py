"""What is learned and how. Genesis stores a `Spec`, so its fields are a stored format."""

from typing import Literal

from msgspec import Struct

Strategy = Literal["grad", "avg"]
Encoding = Literal["vanilla", "mean", "half"]
Readout = Literal["trained", "z", "sample"]


class _Stored(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A field added later needs a default that keeps the old meaning."""


class Rotation(_Stored, frozen=True, tag="rotation", array_like=True):
    """exp(-i t P / 2) for the Pauli string P, where t = scale * angles[angle] + offset."""

    pauli: str
    qubits: tuple[int, ...]
    angle: int
    scale: float
    offset: float


class Fixed(_Stored, frozen=True, tag="fixed", array_like=True):
    """A gate that is not trained. `matrix` is little-endian complex64, row by row."""

    name: str
    qubits: tuple[int, ...]
    matrix: bytes


Gate = Rotation | Fixed


class Circuit(_Stored, frozen=True):
    qubits: int
    angle_count: int
    gates: tuple[Gate, ...]


class Spec(_Stored, frozen=True):
    strategy: Strategy
    classes: tuple[str, ...]
    circuit: Circuit
    encoding: Encoding
    antialias: bool
    readout: Readout
    batch_size: int
    learning_rate: float
    local_epochs: int
    local_steps: int  # replaces `local_epochs` when positive

    @property
    def observable_size(self) -> int:
        """A trained readout has a weight for each outcome and class, and a bias for each class."""
        return (2**self.circuit.qubits + 1) * len(self.classes) if self.readout == "trained" else 0
