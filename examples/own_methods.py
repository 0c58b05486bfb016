"""A strategy, a defence and an attack of your own. See docs/methods.md.

bqfl run --strategy 'examples/own_methods.py:Lion(beta=0.95)'
bqfl run --defence examples/own_methods.py:GeometricMedian
bqfl run --attack examples/own_methods.py:Drift:worker-2,worker-5
"""

import numpy as np

from bqfl.methods import Array, Attack, Attacker, Defence, Grad, Shared, Updates, get_falling_rate


class Lion(Grad):
    """Workers send gradients, and the chain follows the sign of their momentum (Chen et al.)."""

    beta: float = 0.9

    defaults = {"learning_rate": 0.02}

    def step(self, shared: Shared, updates: Updates) -> Array:
        before = shared.state["momentum"]
        shared.state["momentum"] = self.beta * before + (1 - self.beta) * updates.combined
        direction = np.sign(self.beta1 * before + (1 - self.beta1) * updates.combined)
        return shared.parameters - get_falling_rate(shared, self.final_rate_share) * direction


class GeometricMedian(Defence):
    """Finds the point that is nearest to all updates, by Weiszfeld's method (Pillutla et al.)."""

    iterations: int = 8

    def combine(self, shared: Shared, updates: Updates) -> Array:
        centre = updates.combined
        for _ in range(self.iterations):
            distances = np.linalg.norm(updates.values - centre, axis=1)
            weights = updates.weights / np.maximum(distances, 1e-6)
            centre = np.average(updates.values, axis=0, weights=weights)
        return centre


class Drift(Attack):
    """Adds a push in one fixed direction, `strength` times as long as its honest work."""

    strength: float = 10.0

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Array:
        push = np.random.default_rng(0).normal(size=len(work))
        return work + self.strength * push * np.linalg.norm(work) / np.linalg.norm(push)
