"""An honest core inside a hostile node."""

import random
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from bqfl.ledger.records import Update
from bqfl.node.attacks.kinds import Hostility
from bqfl.node.attacks.liars import Censor, Equivocator, Forger, Liar, distort
from bqfl.node.core.events import Effects, Event
from bqfl.node.core.machine import Core

_LIARS: dict[str, Callable[[random.Random], Liar]] = {
    "censor": Censor,
    "forge": Forger,
    "equivocate": Equivocator,
}


class Accomplice(Protocol):
    """A learner that wants to know what the core sees."""

    overheard: Update | None


class HostileCore(Core):
    def __init__(self, attack: Hostility, accomplices: list[Accomplice], *arguments: Any) -> None:
        """`accomplices` may be filled later, once the learner has loaded."""
        super().__init__(*arguments)
        self._attack = attack
        self._accomplices = accomplices
        self._liar: Liar | None = None
        if attack.kind in _LIARS:
            self._liar = _LIARS[attack.kind](random.Random(0))

    def step(self, now: float, events: Iterable[Event]) -> Effects:
        effects, round = super().step(now, events), self.chain.state.round
        others = [
            u for name, u in self.height.collection.updates.items() if name != self.context.me
        ]
        for accomplice in self._accomplices:
            accomplice.overheard = others[0].record if others else accomplice.overheard
        if self._liar and round >= self._attack.first_round:
            effects.sends = distort(self._liar, self, effects.sends)
        return effects
