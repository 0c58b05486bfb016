"""Faults on a schedule, written or seeded."""

import math
import random
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from bqfl.launcher.errors import UserError
from bqfl.launcher.local.cluster import Cluster
from bqfl.ledger.state import Chain
from bqfl.node.storage.files import read_toml

Action = Literal["kill", "restart", "freeze", "partition"]

UNDOING = {"kill": "restart", "freeze": "thaw", "partition": "heal"}


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of a schedule."""

    round: Annotated[int, Meta(ge=0)]  # strikes once this many are trained
    action: Action
    nodes: Annotated[tuple[str, ...], Meta(min_length=1)]
    seconds: Annotated[float, Meta(ge=0, le=1e6)] | None = None  # until it is undone, if ever


class _Schedule(Struct, forbid_unknown_fields=True):
    fault: list[Fault]


class FaultEvent(NamedTuple):
    at: float  # by the wall clock, like the times in the stores
    action: str
    nodes: tuple[str, ...]


def load_schedule(seed_or_file: str, names: Sequence[str], rounds: int, spare: int) -> list[Fault]:
    """`spare` is how many members the chain can do without."""
    if seed_or_file.isdecimal():
        return _draw_schedule(random.Random(int(seed_or_file)), names, rounds, spare)
    faults = read_toml(Path(seed_or_file), _Schedule).fault
    for fault in faults:
        if unknown := sorted(set(fault.nodes) - set(names)):
            raise UserError(f"{seed_or_file} names {unknown[0]}; the nodes are {', '.join(names)}")
        if fault.round >= rounds:
            raise UserError(
                f"{seed_or_file} has a fault at round {fault.round}, but the task ends at "
                f"{rounds}; move it earlier or raise --rounds"
            )
    return sorted(faults, key=lambda fault: fault.round)


def _draw_schedule(
    dice: random.Random, names: Sequence[str], rounds: int, spare: int
) -> list[Fault]:
    actions: list[Action] = ["kill", "restart", "freeze", "partition"]
    dice.shuffle(actions)
    return [
        Fault(
            rounds * (index + 1) // (len(actions) + 2),
            action,
            tuple(sorted(dice.sample(names, min(len(names), dice.randint(1, spare + 1))))),
            round(dice.uniform(2, 6), 1),
        )
        for index, action in enumerate(actions)
    ]


class Chaos:
    """Strikes a cluster with each fault as its round comes, and undoes it in time."""

    def __init__(
        self, cluster: Cluster, faults: Sequence[Fault], say: Callable[[str], None]
    ) -> None:
        self.events: list[FaultEvent] = []
        self._cluster = cluster
        self._say = say
        self._coming = list(faults)
        self._in_force: list[tuple[float, Fault]] = []  # with the time to undo each

    @property
    def will_undo(self) -> bool:
        return any(until < math.inf for until, _ in self._in_force)

    def advance(self, chain: Chain) -> None:
        while self._coming and chain.state.round >= self._coming[0].round and not chain.is_finished:
            self._strike(self._coming.pop(0))
        for entry in list(self._in_force):
            until, fault = entry
            # At the end, let all that are alive catch up, so that their chains can be compared.
            if time.time() >= until or (
                chain.is_finished and (until < math.inf or fault.action != "kill")
            ):
                self._in_force.remove(entry)
                self._do(UNDOING[fault.action], fault.nodes)

    def _strike(self, fault: Fault) -> None:
        if fault.action == "restart":
            self._cluster.kill(*fault.nodes)
        else:
            until = math.inf if fault.seconds is None else time.time() + fault.seconds
            self._in_force.append((until, fault))
        self._do(fault.action, fault.nodes)

    def _do(self, action: str, nodes: tuple[str, ...]) -> None:
        self.events.append(FaultEvent(time.time(), action, nodes))
        match action:
            case "kill":
                self._cluster.kill(*nodes)
            case "restart":
                self._cluster.start(*nodes)
            case "freeze" | "thaw":
                for name in nodes:
                    number = signal.SIGSTOP if action == "freeze" else signal.SIGCONT
                    self._cluster.send_signal(name, number)
            case "partition" | "heal":
                self._cluster.partition(
                    f.nodes for _, f in self._in_force if f.action == "partition"
                )
        self._say(f"chaos: {action} {', '.join(nodes)}")
