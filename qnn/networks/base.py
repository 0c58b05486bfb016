from typing import Protocol

import jax

from bqfl.qnn.arrays import Floats


class Network(Protocol):
    """A function from one flat vector of parameters, and encoded inputs, to logits."""

    angle_count: int  # the first parameters are a circuit's angles
    chunk_size: int  # samples in flight at once, so that memory does not grow with a batch

    def initialise(self, seed: int) -> Floats: ...

    def get_readout(self, parameters: Floats) -> Floats:
        """A view of the parameters that serve one class alone, as [parameter, class]."""
        ...

    def forward(self, parameters: jax.Array, inputs: jax.Array) -> jax.Array: ...
