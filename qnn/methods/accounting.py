"""Adds up what private updates cost a sample, with Google's Renyi accountant.

A *cost* is a Renyi divergence for each of `_ORDERS`. Costs add up over updates and over tasks, and
the greater of two bounds an update that was one or the other. Epsilons do neither without waste.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dp_accounting import dp_event, mechanism_calibration, rdp

from bqfl.qnn.arrays import Array
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Privacy

# `Privacy.spent` is stored, and has a value for each.
_ORDERS = [2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 128, 256, 512]
_SPENT_SHARE_MAX = 0.9  # the rest of a budget buys little but noise

FREE = np.zeros(len(_ORDERS))


class Noise(NamedTuple):
    """How one shard's updates are hidden."""

    sampling_rate: float
    multiplier: float

    def get_event(self, releases: int) -> dp_event.DpEvent:
        gaussian = dp_event.GaussianDpEvent(self.multiplier)
        one = dp_event.PoissonSampledDpEvent(self.sampling_rate, gaussian)
        return dp_event.SelfComposedDpEvent(one, releases)


def get_sampling_rate(batch_size: int, shard_size: int) -> float:
    return min(1.0, batch_size / max(shard_size, 1))


def get_cost(noises: Sequence[Noise], releases: int) -> Array:
    """Of so many updates, each made with any of those noises."""
    events = [noise.get_event(releases) for noise in noises if releases]
    costs = [rdp.RdpAccountant(_ORDERS).compose(event).rdp for event in events]
    return np.asarray(np.max([FREE, *costs], axis=0))


def to_epsilon(cost: Array, delta: float) -> float:
    return float(rdp.compute_epsilon(_ORDERS, cost, delta)[0]) if cost.any() else 0.0


class Accountant:
    """Finds the least noise that keeps a task's releases, and all before them, within budget."""

    def __init__(
        self,
        privacy: Privacy,
        sampling_rate: float,
        spent: Array = FREE,
        used: Sequence[Noise] = (),
    ) -> None:
        """`spent` is what earlier tasks cost the samples. `used` is the noise of each shard that
        has held any of them in this task."""
        if len(privacy.spent) not in (0, len(_ORDERS)):
            raise LearningError("the task misstates the privacy spent so far; propose it anew")
        self._privacy, self._used = privacy, used
        self._spent = np.fmax(spent, privacy.spent) if privacy.spent else spent
        self._floor = get_cost(used, privacy.releases)
        self._check(sampling_rate)
        known = min((noise for noise in used if noise.sampling_rate == sampling_rate), default=None)
        self.noise = known or self._calibrate(sampling_rate, self._spent, self._floor)

    @property
    def noise_multiplier(self) -> float:
        return self.noise.multiplier

    def get_epsilon(self, releases: int) -> float:
        """In all, after so many releases in this task."""
        cost = self._spent + get_cost([*self._used, self.noise], releases)
        return to_epsilon(cost, self._privacy.delta)

    def _check(self, sampling_rate: float) -> None:
        privacy = self._privacy
        if (spent := to_epsilon(self._spent, privacy.delta)) > _SPENT_SHARE_MAX * privacy.epsilon:
            fresh = get_cost([self._calibrate(sampling_rate, FREE, FREE)], privacy.releases)
            needed = max(to_epsilon(self._spent + fresh, privacy.delta), spent / _SPENT_SHARE_MAX)
            raise LearningError(
                f"earlier tasks have spent epsilon {spent:.2f} on these samples, and a task's "
                f"--epsilon, here {privacy.epsilon:g}, is the total; use new samples, or a task "
                f"with a greater total, such as --epsilon {np.ceil(10 * needed) / 10:g}"
            )
        if to_epsilon(self._spent + self._floor, privacy.delta) > privacy.epsilon:
            raise LearningError(
                "some of these samples have spent privacy in earlier tasks, and the rest have been "
                "used in this one with too little noise for that; leave out the older ones"
            )

    def _calibrate(self, sampling_rate: float, spent: Array, floor: Array) -> Noise:
        class Total(rdp.RdpAccountant):  # type: ignore[misc]
            def get_epsilon(self, target_delta: float) -> float:
                return to_epsilon(spent + np.maximum(self.rdp, floor), target_delta)

        privacy = self._privacy
        multiplier = mechanism_calibration.calibrate_dp_mechanism(
            lambda: Total(_ORDERS),
            lambda multiplier: Noise(sampling_rate, multiplier).get_event(privacy.releases),
            privacy.epsilon,
            privacy.delta,
            mechanism_calibration.LowerEndpointAndGuess(0.01, 2),
        )
        return Noise(sampling_rate, float(multiplier))
