"""Puts together a node's core and learner, for a real process or a simulated one."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ledger.codec import Name, decode
from ledger.genesis import Genesis
from node.attacks.core import Accomplice, HostileCore
from node.attacks.kinds import Attack
from node.core.jobs import LoadedLearner
from node.core.limits import PATIENCE_S, Limits
from node.core.machine import Core
from qnn.data.samples import Samples
from qnn.spec import Spec

if TYPE_CHECKING:
    from qnn.classifier import Classifier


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
        from node.learner import QnnLearner

        make_honest = functools.partial(QnnLearner, genesis, name, classifier)
        if attack is None:
            return make_honest(shard)
        from node.attacks.learners import HostileLearner

        accomplices.append(hostile := HostileLearner(attack, make_honest, shard, reference))
        return hostile

    return Assembly(
        functools.partial(HostileCore, attack, accomplices) if attack else Core, load_learner
    )
