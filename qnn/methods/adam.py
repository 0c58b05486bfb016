"""Adam (Kingma and Ba, 2015), in arithmetic that suits a worker and the chain's step alike."""

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.base import Shared, State


def running_mean(state: State, name: str, value: Array, decay: float) -> Array:
    """Adds `value` to the mean that `state` keeps as `name`, and returns the mean.

    The mean starts at 0, so it is divided by the weight that its values have gathered so far.
    """
    total = state[name] = decay * state[name] + (1 - decay) * value
    weight = state[f"{name} weight"] = decay * state[f"{name} weight"] + (1 - decay)
    return total / weight


def adam(
    state: State, gradient: Array, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8
) -> Array:
    """The direction of ascent, with entries of about 1."""
    mean = running_mean(state, "mean", gradient, beta1)
    return mean / (np.sqrt(running_mean(state, "square", gradient * gradient, beta2)) + epsilon)


def get_falling_rate(shared: Shared, final_share: float) -> float:
    """The learning rate, falling in a straight line to `final_share` of it as the task ends."""
    return shared.learning_rate * (1 - (1 - final_share) * shared.round / shared.rounds)
