"""Noise that hides single samples in a gradient and its loss."""

import math
from typing import TYPE_CHECKING

import numpy as np

from bqfl.qnn.arrays import Floats, norm
from bqfl.qnn.spec import OBSERVABLE_GAIN, Quantum, Spec

if TYPE_CHECKING:
    from bqfl.qnn.networks.base import Network

# Late in training one misread sample would dominate a gradient, and could be rebuilt from it (see
# `inversion.py`). So no sample pulls harder than one with this error, and noise covers the rest.
ERROR_MAX = 0.1
# The hardest pull is the same, but a lesser error pulls less, as a `Loss` needs for its chances.
PROPORTIONAL_ERROR_MAX = 1.0


class Blur:
    """Gaussian noise, scaled for each parameter to the most that one sample can pull on it."""

    def __init__(self, spec: Spec, network: Network) -> None:
        self._network = network
        self._is_frozen = isinstance(spec.network, Quantum) and spec.network.is_frozen

    def get_pulls(self, parameters: Floats) -> Floats:
        """About the most that a misread sample adds to each entry of a gradient.

        It pulls on the angles through the observable, and so harder as that grows.
        """
        pulls, weights = np.ones_like(parameters), self._network.get_readout(parameters)[:-1]
        column_length = norm(weights) / math.sqrt(weights.shape[1])
        pulls[: self._network.angle_count] = max(1.0, OBSERVABLE_GAIN * column_length)
        return pulls

    def add(
        self,
        loss: float,
        gradient: Floats,
        parameters: Floats,
        spread: float,
        random: np.random.Generator,
    ) -> tuple[float, Floats]:
        noise = random.standard_normal(len(gradient), np.float32) * self.get_pulls(parameters)
        if self._is_frozen:  # those angles have no gradient, and must not move
            noise[: self._network.angle_count] = 0
        return loss + random.normal(0, spread), gradient + np.float32(spread) * noise
