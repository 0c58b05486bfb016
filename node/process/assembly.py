"""Puts together a node's core and learners, for a real process or a simulated one."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from bqfl.ledger.codec import Name
from bqfl.ledger.genesis import Plan
from bqfl.node.attacks.core import Accomplice, HostileCore
from bqfl.node.attacks.kinds import Hostility
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.core.machine import Core
from bqfl.node.process.budget import ShardUse
from bqfl.qnn.data.samples import Samples

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class Assembly:
    """Makes one node's core and learners. Under an attack, the two work together."""

    def __init__(self, name: Name, attack: Hostility | None, folder: Path = Path()) -> None:
        """The path of an attack's own file starts from `folder`."""
        self._name = name
        self._first_round = attack.first_round if attack else 0
        self.attack = attack.load(folder) if attack else None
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
        if self.attack is None:
            return make_honest(shard)
        from bqfl.node.attacks.learner import HostileLearner

        hostile = HostileLearner(self.attack, self._first_round, make_honest, shard, reference)
        self._accomplices[:] = [hostile]
        return hostile
