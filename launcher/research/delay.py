"""The paper's model of delay, and its measure of immersion."""

from typing import NamedTuple


class DelayModel(NamedTuple):
    """The paper gives no values for these, so the defaults are only plausible."""

    gate_seconds: float = 5e-8
    encoding_gates: int = 512  # to prepare one input's amplitudes
    block_seconds: float = 0.1
    latency_seconds: float = 0.02
    download_mbps: float = 100.0
    uplink_error_rate: float = 0.01
    vr_experience: float = 1.0

    def get_encoding_seconds(self, inputs: float) -> float:
        return inputs * self.encoding_gates * self.gate_seconds

    @property
    def chain_seconds(self) -> float:
        """The paper weights each node's by its share of stake. With nodes alike, that sums to 1."""
        return self.block_seconds + self.latency_seconds

    @property
    def immersion(self) -> float:
        """E_meta."""
        return self.download_mbps * (1 - self.uplink_error_rate) * self.vr_experience
