"""`grad` with differential privacy for each sample of a worker's shard (DP-SGD).

An update is one Poisson-sampled Gaussian mechanism. Each sample adds its gradient, cut to length 1,
and `_COUNT_WEIGHT` to its class's count. Everything sent is computed from those noisy sums. The
size of the shard is taken to be public.
"""

import math
import secrets

import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask, dot, norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.accounting import Accountant, get_sampling_rate
from bqfl.qnn.methods.base import Assessment, Contribution
from bqfl.qnn.methods.grad import GradientStrategy, get_mask
from bqfl.qnn.model import Model
from bqfl.qnn.spec import Spec

_COUNT_WEIGHT = 0.2
_SENSITIVITY = math.hypot(1, _COUNT_WEIGHT)
_COUNT_DEVIATIONS_MIN = 3  # a smaller noisy count is reported as none


class PrivateStrategy(GradientStrategy):
    """`grad` under --epsilon: a noisy sum of clipped gradients, from a randomly drawn batch."""

    def __init__(
        self,
        spec: Spec,
        model: Model,
        shard: Samples,
        reference: Samples,
        accountant: Accountant | None = None,
    ) -> None:
        """`accountant` is for this shard. Without one, its samples have spent nothing yet."""
        assert spec.privacy
        super().__init__(spec, model, shard, reference)
        self._rate = get_sampling_rate(spec.batch_size, len(shard.labels))
        self.accountant = accountant or Accountant(spec.privacy, self._rate)

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        """Ignores `random`, which one who knows the rest of the shard could work out."""
        secret = np.random.default_rng(secrets.randbits(128))
        batch = self._shard.take(secret.random(len(self._shard.labels)) < self._rate)
        spread = self.accountant.noise_multiplier * _SENSITIVITY
        exact = self._model.sum_clipped_gradients(parameters, *batch, get_mask(held))
        total = exact + secret.normal(0, spread, len(exact))
        count_spread = spread / _COUNT_WEIGHT
        counts = secret.normal(np.bincount(batch.labels, minlength=len(held)), count_spread)

        is_real = (counts > _COUNT_DEVIATIONS_MIN * count_spread) | (counts == counts.max())
        counts = np.where(is_real, counts.clip(1).round(), 0).astype(int)
        mean = total / max(self._rate * len(self._shard.labels), norm(total))
        return Contribution(mean.astype(np.float32), counts, loss=0.0)

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment:
        """Noise is most of an honest update, so only its length and a clear reversal count."""
        expected, length = self._get_expected(parameters, held, label_counts), norm(values)
        if not 0 < length <= 1.001:
            return Assessment(-1.0, 1.0)
        cosine = dot(expected, values) / (norm(expected) * length or 1)
        return Assessment(min(1.0, cosine + 0.15), 1.0)
