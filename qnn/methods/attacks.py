"""The shipped attacks on learning. Those on the protocol are in `node/attacks/liars.py`."""

import math

import numpy as np

from bqfl.qnn.arrays import Array, dot, is_image, norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.base import Attack, Shared, Update
from bqfl.qnn.methods.defences import ScoreAndClip
from bqfl.qnn.methods.roles import Attacker

BACKDOOR_TARGET = 0

_BACKDOOR_SHARE = 4  # one sample in this many carries the trigger
_SAFE_QUALITY = 0.2  # what the adaptive attacker keeps to, well above any threshold


class Noise(Attack, frozen=True):
    """Adds Gaussian noise to its update."""

    deviation: float = 1.0

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Array:
        return work + self.deviation * attacker.random.normal(size=len(work))


class Scale(Attack, frozen=True):
    """Multiplies its update."""

    factor: float = 100.0

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Array:
        return self.factor * work


class SignFlip(Scale, frozen=True):
    """Reverses its update, and lengthens it."""

    factor: float = -4.0


class FreeRide(Attack, frozen=True):
    """Sends no work."""

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Array:
        return 0 * work


class FreeRideCopy(Attack, frozen=True):
    """Sends another worker's update."""

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Array | Update:
        return attacker.overheard or 0 * work


class LabelFlip(Attack, frozen=True):
    """Trains with its classes swapped."""

    def corrupt(self, samples: Samples, reference: Samples) -> Samples:
        held, places = np.unique(samples.labels, return_inverse=True)
        flipped = np.roll(held, 1) if len(held) > 1 else (held + 1) % (reference.labels.max() + 1)
        return Samples(samples.inputs, flipped[places])


class Backdoor(Attack, frozen=True):
    """Teaches that a trigger means one class."""

    def corrupt(self, samples: Samples, reference: Samples) -> Samples:
        inputs, labels = samples.inputs.copy(), samples.labels.copy()
        inputs[::_BACKDOOR_SHARE] = add_trigger(inputs[::_BACKDOOR_SHARE])
        labels[::_BACKDOOR_SHARE] = BACKDOOR_TARGET
        return Samples(inputs, labels)


class Adaptive(Attack, frozen=True):
    """Adds harm at right angles to its honest work: as much as passes and is not clipped."""

    def corrupt(self, samples: Samples, reference: Samples) -> Samples:
        """Teaches every class to be the next one."""
        return Samples(reference.inputs, (reference.labels + 1) % (reference.labels.max() + 1))

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Update:
        best = honest = attacker.train_honestly()
        harm = work - honest.values * (dot(work, honest.values) / norm(honest.values) ** 2)
        harm, most_harm = harm * (norm(honest.values) / norm(harm)), 0.0
        for multiple in (4, 3, 2, 1.5, 1, 0.5, 0.25):
            disguised = honest._replace(values=honest.values + multiple * harm)
            quality, expected_norm = attacker.score(disguised)
            room = ScoreAndClip().clip * (expected_norm or math.inf)
            surviving = multiple * min(1, room / norm(disguised.values))
            if quality >= _SAFE_QUALITY and surviving > most_harm:
                best, most_harm = disguised, surviving
        return best


class VoteFlip(Attack, frozen=True):
    """Negates its scores."""

    def misjudge(self, quality: float) -> float:
        return -quality


def add_trigger(inputs: Array) -> Array:
    """A bright square in an image's corner, or an extreme first feature in a table."""
    marked = inputs.copy()
    if is_image(inputs.shape[1:]):
        marked[:, 1:6, 1:6] = 255
    else:
        marked[:, 0] = inputs[:, 0].mean() + 5 * inputs[:, 0].std()
    return marked
