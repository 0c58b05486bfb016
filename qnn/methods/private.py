"""`grad` with differential privacy for each sample of a worker's shard (DP-SGD).

An update is one Poisson-sampled Gaussian mechanism. Each sample adds its gradient, cut to length 1,
and `_COUNT_WEIGHT` to its class's count. Everything sent is computed from those noisy sums. The
size of the shard is taken to be public.
"""

import math
import secrets

import numpy as np

from bqfl.qnn.arrays import Floats, Mask, norm
from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods.accounting import Accountant, get_sampling_rate
from bqfl.qnn.methods.base import Shared
from bqfl.qnn.methods.grad import sends_one_gradient
from bqfl.qnn.methods.roles import Site
from bqfl.qnn.methods.runner import Contribution, Methods, Runner

_COUNT_WEIGHT = 0.2
_SENSITIVITY = math.hypot(1, _COUNT_WEIGHT)
_COUNT_DEVIATIONS_MIN = 3  # a smaller noisy count is reported as none


class PrivateRunner(Runner):
    """Under --epsilon, a worker sends a noisy sum of clipped gradients from a random batch."""

    def __init__(
        self,
        methods: Methods,
        site: Site,
        first_parameters: Floats,
        accountant: Accountant | None = None,
    ) -> None:
        """`accountant` is for this shard. Without one, its samples have spent nothing yet."""
        assert site.spec.privacy
        if not sends_one_gradient(site.strategy):
            raise LearningError("the task has a privacy budget, which its strategy cannot keep to")
        super().__init__(methods, site, first_parameters)
        self._shard = site.shard
        self._rate = get_sampling_rate(site.spec.batch_size, len(site.shard.labels))
        self.accountant = accountant or Accountant(site.spec.privacy, self._rate)

    def train(
        self, shared: Shared, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        """Ignores `random`, which one who knows the rest of the shard could work out."""
        secret = np.random.default_rng(secrets.randbits(128))
        batch = self._shard.take(secret.random(len(self._shard.labels)) < self._rate)
        spread = self.accountant.noise_multiplier * _SENSITIVITY
        mask = self.site.get_mask(held)
        exact = self.site.model.sum_clipped_gradients(shared.parameters, *batch, mask)
        total = exact + secret.normal(0, spread, len(exact))
        count_spread = spread / _COUNT_WEIGHT
        counts = secret.normal(np.bincount(batch.labels, minlength=len(held)), count_spread)

        is_real = (counts > _COUNT_DEVIATIONS_MIN * count_spread) | (counts == counts.max())
        counts = np.where(is_real, counts.clip(1).round(), 0).astype(int)
        mean = total / max(self._rate * len(self._shard.labels), norm(total))
        return Contribution(mean.astype(np.float32), counts, loss=0.0)
