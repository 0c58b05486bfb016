"""What is learned and how. Genesis stores a `Spec`, so its fields are a stored format."""

from typing import Any, Literal

from msgspec import Struct

from bqfl.qnn.data.schema import Column, Layout

OBSERVABLE_GAIN = 0.78  # of a trained readout

Encoding = Literal["vanilla", "mean", "half"]
Readout = Literal["trained", "z", "sample"]
Density = Literal["low-rank", "gaussian"]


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
    """A traced circuit: its gates, as data."""

    qubits: int
    angle_count: int
    gates: tuple[Gate, ...]  # none if the engine cannot fuse them


class Source(_Stored, frozen=True):
    """A user's own circuit. Each member holds the file; only its hash is on the chain."""

    sha256: bytes
    function: str
    layers: int


class Quantum(_Stored, frozen=True, tag="quantum"):
    """A circuit, and how its measurements become classes."""

    circuit: Circuit
    readout: Readout
    is_frozen: bool = False  # the angles keep their random first values
    source: Source | None = None

    def get_observable_size(self, class_count: int) -> int:
        """A trained readout has a weight for each outcome and class, and a bias for each class."""
        return (2**self.circuit.qubits + 1) * class_count if self.readout == "trained" else 0


class Perceptron(_Stored, frozen=True, tag="perceptron"):
    """One hidden layer, on the same inputs as a circuit."""

    hidden_units: int


class Convolutional(_Stored, frozen=True, tag="convolutional"):
    """The paper's CNN, on whole images."""


class Feature(_Stored, frozen=True, array_like=True):
    """A function of one column of a table: straight between the knots, and level beyond them."""

    column: int
    knots: bytes  # float64, rising
    heights: bytes  # float32, one at each knot
    gap_height: float


class Scaling(_Stored, frozen=True):
    """What is taken from each input value, and what it is then divided by, as float64.

    Where a table has `features`, they are encoded instead, and those two only describe its columns.
    """

    centre: bytes
    spread: bytes
    features: tuple[Feature, ...] = ()
    axes: bytes = b""  # that features are projected on, if too many: int16, as [feature, axis]


class Inputs(_Stored, frozen=True):
    """How a sample becomes the state of the qubits."""

    qubits: int
    encoding: Encoding
    antialias: bool
    columns: tuple[str, ...] = ()  # the names of a table's features, in order
    scaling: Scaling | None = None  # if none is stated, it follows from the reference set
    pixel_range: tuple[float, float] | None = None  # of black and white, unless images are 8-bit
    schema: tuple[Column, ...] = ()  # of a table's features; with none, they are numbers, no gaps
    layout: Layout | None = None


class Privacy(_Stored, frozen=True):
    """Each worker's (epsilon, delta) budget for a sample, over all the tasks of a chain. What
    earlier ones have left pays for `releases` updates."""

    epsilon: float
    delta: float
    releases: int
    spent: tuple[float, ...] = ()  # by earlier tasks, on samples that may have changed hands


class Loss(_Stored, frozen=True):
    """Cross-entropy that makes every class count alike, however rare. See `qnn/model.py`."""

    class_sizes: tuple[float, ...]  # in proportion to each class's weight in a round
    workers: int  # that those are spread over
    decay: float = 0.0  # each sample's loss gains half this, times the readout's squared length


class MethodSpec(_Stored, frozen=True):
    """A strategy, a defence or an attack. Of a user's own, only the file's hash is on the chain."""

    name: str
    settings: dict[str, Any] = {}
    sha256: bytes | None = None

    def __str__(self) -> str:
        settings = ",".join(f"{key}={value!r}" for key, value in sorted(self.settings.items()))
        return f"{self.name}({settings})" if settings else self.name


class Spec(_Stored, frozen=True):
    """All that a node needs to train, score and use one task's model."""

    strategy: MethodSpec | str  # release 0.2.0 stored only the name
    classes: tuple[str, ...]
    inputs: Inputs
    network: Quantum | Perceptron | Convolutional
    batch_size: int
    learning_rate: float
    local_epochs: int  # 0 for a strategy that takes one batch, except in release 0.2.0
    local_steps: int  # replaces `local_epochs` when positive
    is_scored: bool  # if not, validators pass every update
    density: Density | None = None
    blur: float = 0.0
    tolerance: float = 0.0  # an expected gradient much shorter than this is not trusted
    privacy: Privacy | None = None
    defence: MethodSpec | None = None  # release 0.2.0 left its combining to the ledger
    attacks: tuple[MethodSpec, ...] = ()  # those from users' files, as a record of the experiment
    loss: Loss | None = None

    @property
    def methods(self) -> dict[str, MethodSpec]:
        strategy = MethodSpec(self.strategy) if isinstance(self.strategy, str) else self.strategy
        defence = self.defence or MethodSpec("scores" if self.is_scored else "none")
        return {"strategy": strategy, "defence": defence}

    @property
    def strategy_name(self) -> str:
        return self.methods["strategy"].name

    @property
    def trains_locally(self) -> bool:
        """If not, a worker reads one batch a round."""
        return self.local_epochs > 0 and self.strategy != "grad"

    @property
    def own_code(self) -> dict[str, bytes]:
        """The hash of each user's file that a member needs, by its kind."""
        source = self.network.source if isinstance(self.network, Quantum) else None
        parts = {"circuit": source, **self.methods}
        return {kind: part.sha256 for kind, part in parts.items() if part and part.sha256}
