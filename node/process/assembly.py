"""Puts together a node's core and learner, for a real process or a simulated one."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from bqfl.ledger.codec import Name, decode
from bqfl.ledger.genesis import Genesis
from bqfl.node.attacks.core import Accomplice, HostileCore
from bqfl.node.attacks.kinds import Attack
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.core.limits import PATIENCE_S, Limits
from bqfl.node.core.machine import Core
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class Assembly(NamedTuple):
    make_core: Callable[..., Core]
    load_learner: Callable[["Classifier"], LoadedLearner]


def get_spec(genesis: Genesis) -> Spec:
    spec: Spec = decode(genesis.task.learning, Spec)
    return spec


def get_limits(genesis: Genesis, patience_s: float = PATIENCE_S) -> Limits:
    privacy = get_spec(genesis).privacy
    return Limits(genesis, patience_s, privacy.releases if privacy else math.inf)


def assemble(
    genesis: Genesis, name: Name, shard: Samples | None, reference: Samples, attack: Attack | None
) -> Assembly:
    accomplices: list[Accomplice] = []

    def load_learner(classifier: "Classifier") -> LoadedLearner:
        from bqfl.node.process.learner import QnnLearner

        make_honest = functools.partial(QnnLearner, genesis, name, classifier)
        if attack is None:
            return make_honest(shard)
        from bqfl.node.attacks.learners import HostileLearner

        accomplices.append(hostile := HostileLearner(attack, make_honest, shard, reference))
        return hostile

    return Assembly(
        functools.partial(HostileCore, attack, accomplices) if attack else Core, load_learner
    )
