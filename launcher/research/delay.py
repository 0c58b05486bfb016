"""The paper's model of a round's delay, and its measure of immersion.

    total  = learning + encoding + chain
    E_meta = download rate x (1 - uplink error rate) x VR experience

The paper says that VR experience depends on the total time, and we give that a form:
`vr_experience / (1 + total / vr_halving_seconds)`.
"""

from typing import NamedTuple


class Delay(NamedTuple):
    """Where one round's time goes, in seconds."""

    learning: float
    encoding: float
    chain: float

    @property
    def total(self) -> float:
        return self.learning + self.encoding + self.chain


class DelayModel(NamedTuple):
    """The model's inputs. The paper mentions 20 to 40 Mbps; the other defaults are our guesses."""

    gate_seconds: float = 5e-8
    encoding_gates: float | None = None  # for one input, if not to follow from the qubits
    block_seconds: float = 0.1
    latency_seconds: float = 0.02
    download_mbps: float = 30.0
    uplink_error_rate: float = 0.01
    vr_experience: float = 1.0  # with no delay at all
    vr_halving_seconds: float = 1.0  # the total time that halves it

    def count_encoding_gates(self, qubits: int) -> float:
        """Each real amplitude takes about a rotation and a CNOT. A classical model needs none."""
        if not qubits:
            return 0
        return 2 << qubits if self.encoding_gates is None else self.encoding_gates

    def get_delay(self, learning_seconds: float, inputs: float, qubits: int) -> Delay:
        """The paper weights each node's time on the chain by its share of the stake. With nodes
        alike, those weights sum to 1."""
        encoding = inputs * self.count_encoding_gates(qubits) * self.gate_seconds
        return Delay(learning_seconds, encoding, self.block_seconds + self.latency_seconds)

    def get_immersion(self, total_seconds: float) -> float:
        """E_meta."""
        experience = self.vr_experience / (1 + total_seconds / self.vr_halving_seconds)
        return self.download_mbps * (1 - self.uplink_error_rate) * experience
