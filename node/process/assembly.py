"""Puts together a node's core and learners, for a real process or a simulated one."""

import functools
from typing import TYPE_CHECKING

from bqfl.ledger.codec import Name
from bqfl.ledger.genesis import Plan
from bqfl.node.attacks.core import Accomplice, HostileCore
from bqfl.node.attacks.kinds import Attack
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.core.machine import Core
from bqfl.node.process.budget import ShardUse
from bqfl.qnn.data.samples import Samples

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class Assembly:
    """Makes one node's core and learners. Under an attack, the two work together."""

    def __init__(self, name: Name, attack: Attack | None) -> None:
        self._name = name
        self._attack = attack
        self._accomplices: list[Accomplice] = []
        self.make_core = (
            functools.partial(HostileCore, attack, self._accomplices) if attack else Core
        )

    def make_learner(
        self,
        plan: Plan,
        classifier: Classifier,
        shard: Samples | None,
        reference: Samples,
        use: ShardUse | None = None,
    ) -> LoadedLearner:
        from bqfl.node.process.learner import QnnLearner

        make_honest = functools.partial(QnnLearner, plan, self._name, classifier, use=use)
        if self._attack is None:
            return make_honest(shard)
        from bqfl.node.attacks.learners import HostileLearner

        self._accomplices[:] = [
            hostile := HostileLearner(self._attack, make_honest, shard, reference)
        ]
        return hostile
