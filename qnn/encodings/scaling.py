"""The means and spreads that inputs are measured against. They are as much a part of a model as
its parameters, so a task that starts from another's model keeps them."""

import numpy as np
from msgspec.structs import replace

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.spec import Inputs, Scaling, Spec


def get_scaling(inputs: Inputs, reference: Array) -> tuple[Array, Array]:
    """(centre, spread), each shaped like a sample. Images are only ever centred."""
    shape = reference.shape[1:]
    if given := inputs.scaling:
        centre, spread = (np.frombuffer(part, "<f8") for part in (given.centre, given.spread))
        return centre.reshape(shape), spread.reshape(shape)
    if is_image(reference.shape[1:]):
        return reference.mean(axis=0), np.ones(shape)
    centre, spread = reference.mean(axis=0, dtype=float), reference.std(axis=0, dtype=float)
    spread[spread == 0] = np.maximum(np.abs(centre[spread == 0]), 1)
    return centre, spread


def with_own_scaling(spec: Spec, reference: Array) -> Spec:
    """The same model, which then encodes alike whatever reference set it is given."""
    if spec.inputs.scaling or (is_image(reference.shape[1:]) and spec.inputs.encoding != "mean"):
        return spec
    centre, spread = (part.astype("<f8").tobytes() for part in get_scaling(spec.inputs, reference))
    return replace(spec, inputs=replace(spec.inputs, scaling=Scaling(centre, spread)))
