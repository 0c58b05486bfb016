"""Virtual time, processes and the links between them. One seed decides everything."""

import functools
import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from bqfl.ledger.codec import Name, decode
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.keys import Identity
from bqfl.ledger.records import Signed, Vote
from bqfl.ledger.signing import Signer
from bqfl.ledger.state import Chain
from bqfl.node.attacks.liars import distort
from bqfl.node.core.events import (
    Effects,
    Event,
    LearnerLacks,
    LearnerReady,
    LinkChanged,
    OperatorRequests,
    Received,
    Saved,
)
from bqfl.node.core.jobs import Learner, TrainJob, run_job
from bqfl.node.core.limits import PATIENCE_S
from bqfl.node.core.machine import Core
from bqfl.node.core.records import Gossiped
from bqfl.node.core.wire import Blocks, Gossip, Message
from bqfl.node.sim.checker import Checker
from bqfl.node.sim.process import Disk, MachineImage, Process
from bqfl.node.sim.toy import ToyLearner, get_identity

Filter = Callable[[Name, Name, Message], bool]  # (sender, receiver, message) -> whether to drop

_POLL_S = 0.002  # events this close together reach the core in one step


@dataclass
class NetworkFaults:
    delay_s: tuple[float, float] = (0.001, 0.005)
    loss: dict[str, float] = field(default_factory=dict)  # by `get_kind`
    duplication: float = 0.0
    straggling: float = 0.0  # the chance that a message takes seconds
    crashing: float = 0.0  # the chance, at each write, of dying between two effects


def get_kind(message: Message) -> str:
    """The name of the message, of the record in it, or of the vote's step."""
    if isinstance(message, Gossip):
        return _get_record_kind(message.record)
    return type(message).__name__.lower()


@functools.lru_cache(64)
def _get_record_kind(signed: Signed) -> str:
    record = decode(signed.body, Gossiped)
    return record.step if isinstance(record, Vote) else type(record).__name__.lower()


class World:
    """A simulated federation: its processes, the network between them, and a queue of events."""

    def __init__(self, genesis: Genesis, seed: int = 0) -> None:
        self.genesis = genesis
        self.random = random.Random(seed)
        self.now = 0.0
        self.network = NetworkFaults()
        self.filters: list[Filter] = []
        self.processes: dict[Name, Process] = {}
        self.checker = Checker(genesis)
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._dead_links: set[frozenset[Name]] = set()
        self._sequence = itertools.count()

    @classmethod
    def of_toys(cls, genesis: Genesis, seed: int = 0) -> World:
        world = cls(genesis, seed)
        for member in genesis.members:
            world.add(member.name, get_identity(member.name), ToyLearner(member.name))
        return world

    @property
    def chain(self) -> Chain:
        """The longest that any honest member has committed."""
        return self.checker.chains[-1]

    @property
    def honest(self) -> list[Name]:
        return [name for name in self.processes if name not in self.checker.liars]

    def add(self, name: Name, identity: Identity, learner: Learner) -> None:
        disk = Disk(Saved(Chain.start(self.genesis).state))
        self.processes[name] = Process(Signer(name, identity, self.genesis.hash), learner, disk)

    def after(self, delay_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.now + delay_s, next(self._sequence), action))

    def run_until(self, condition: Callable[[], object], limit_s: float) -> bool:
        """Returns whether the condition came true in time."""
        deadline = self.now + limit_s
        while not condition():
            if not self._agenda or self._agenda[0][0] > deadline:
                self.now = deadline
                return False
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        return True

    def run_for(self, duration_s: float) -> None:
        self.run_until(lambda: False, duration_s)

    def start(self, *names: Name, warm_up_s: float = 0.1) -> None:
        for process in self._select(names):
            if process.core:
                continue
            self.checker.on_boot(process.name, process.height)
            saved = process.disk.saved
            process.core = process.make_core(
                self.genesis, process.signer, saved, process.disk, PATIENCE_S, self.now
            )
            self._post(process, process.requests, 0)
            process.trains_until = 0
            self._load_learner(process, saved.state.task_number, warm_up_s)
            self._connect(process)

    def kill(self, *names: Name) -> None:
        for process in self._select(names):
            if process.core:
                process.core, process.is_frozen = None, False
                process.inbox, process.pending = [], []
                for other in self.processes.values():
                    self._post(other, LinkChanged(process.name, False), 0.005)

    def wipe(self, name: Name) -> None:
        """The store is lost, and the operator rebuilds it."""
        self.kill(name)
        self.checker.on_wipe(name)
        process, start = self.processes[name], self.checker.chains[0].state
        process.disk = Disk(Saved(start, silent_through=None), process.disk.keep_blocks)

    def restore(self, name: Name, snapshot: MachineImage, with_memory: bool = False) -> None:
        """Puts back a backup of the disk, or resumes the whole machine where it then was."""
        self.kill(name)
        self.checker.on_wipe(name)
        process = self.processes[name]
        process.disk = snapshot.disk
        if with_memory and snapshot.core:
            process.core, process.loaded_task = snapshot.core, snapshot.disk.saved.state.task_number
            for event in (*snapshot.events, process.requests):
                self._post(process, event, 0)
            for peer in self.processes:  # it learns only by and by that its links are dead
                delay_s = self.random.uniform(0, 1)
                self._post(process, LinkChanged(peer, False), delay_s)
                self._reconnect(process, peer, delay_s + 0.01)
            process.wake_at = math.inf

    def freeze(self, name: Name, is_frozen: bool = True) -> None:
        process = self.processes[name]
        process.is_frozen, process.wake_at = is_frozen, math.inf
        self._wake(process, self.now)

    def order(self, name: Name, requests: OperatorRequests) -> None:
        self.processes[name].requests = requests
        self._post(self.processes[name], requests, 0)

    def partition(self, side: Iterable[Name], is_one_way: bool = False) -> Filter:
        """Silently drops what leaves `side` and, unless one-way, what enters it."""
        inside = set(side)

        def crosses(sender: Name, receiver: Name, message: Message) -> bool:
            return (sender in inside) != (receiver in inside) and (
                sender in inside or not is_one_way
            )

        self.filters.append(crosses)
        return crosses

    def _select(self, names: tuple[Name, ...]) -> list[Process]:
        return [self.processes[name] for name in names or self.processes]

    def _load_learner(self, process: Process, task: int, loading_s: float = 0.1) -> None:
        process.loaded_task, lacks = task, process.lacks.get(task)
        event = (
            LearnerLacks(task, lacks) if lacks else LearnerReady(task, process.learner.releases_max)
        )
        self._post(process, event, max(0, process.trains_until - self.now) + loading_s)

    def _connect(self, process: Process) -> None:
        process.wake_at = math.inf
        for other in self.processes.values():
            if other.core and other is not process:
                self._post(process, LinkChanged(other.name, True), 0.01)
                self._post(other, LinkChanged(process.name, True), 0.01)

    def _reconnect(self, process: Process, peer: Name, delay_s: float) -> None:
        """Until then, nothing passes between the two."""
        other, link = self.processes[peer], frozenset((process.name, peer))

        def connect() -> None:
            self._dead_links.discard(link)
            if process.core and other.core and other is not process:
                self._post(process, LinkChanged(peer, True), 0)
                self._post(other, LinkChanged(process.name, True), 0)

        self._dead_links.add(link)
        self.after(delay_s, connect)

    def _post(self, process: Process, event: Event, delay_s: float) -> None:
        core, is_local = process.core, not isinstance(event, Received | LinkChanged)

        def deliver() -> None:
            if process.core is core:  # as with TCP, a new process gets nothing meant for the old
                if is_local:
                    process.pending.remove(event)
                process.inbox.append(event)
                self._wake(process, self.now + _POLL_S)

        if core:
            if is_local:
                process.pending.append(event)
            self.after(delay_s, deliver)

    def _wake(self, process: Process, at: float) -> None:
        def wake() -> None:
            if process.wake_at == at and process.core and not process.is_frozen:
                events, process.inbox, process.wake_at = process.inbox, [], math.inf
                self._carry_out(process, process.core, process.core.step(self.now, events))

        if at < process.wake_at:
            process.wake_at = at
            heapq.heappush(self._agenda, (at, next(self._sequence), wake))

    def _carry_out(self, process: Process, core: Core, effects: Effects) -> None:
        sends = [(peer, message) for peers, message in effects.sends for peer in peers]
        crashes = bool(effects.writes) and self.random.random() < self.network.crashing
        if crashes:
            sends = sends[: self.random.randint(0, len(sends))]
        if not crashes or self.random.random() < 0.7:
            self._write(process, effects)
            for peer, after in effects.block_requests:
                if commits := process.disk.get_batch(after):
                    sends.append((peer, Blocks(commits)))
            self._send_all(process, core, sends)
        if crashes:
            self.kill(process.name)
            self.after(self.random.expovariate(2), lambda: self.start(process.name))
            return
        for job in effects.jobs:
            is_training, pace = isinstance(job, TrainJob), self.random.uniform(0.8, 1.2)
            job_s = pace * (process.training_s if is_training else process.scoring_s)
            if is_training:
                process.trains_until = self.now + job_s
            self._post(process, run_job(process.learner, job), job_s)
        if process.loaded_task != core.chain.state.task_number:
            self._load_learner(process, core.chain.state.task_number)
        process.warnings += effects.warnings
        self._wake(process, effects.wake_at)

    def _write(self, process: Process, effects: Effects) -> None:
        self.checker.on_write(process.name, effects.writes, process.disk)
        process.disk.write(effects.writes)

    def _send_all(self, process: Process, core: Core, sends: list[tuple[Name, Message]]) -> None:
        if self._dead_links:
            sends = [s for s in sends if frozenset((process.name, s[0])) not in self._dead_links]
        for message in {id(message): message for _, message in sends}.values():
            self.checker.on_send(process.name, message)
        if process.liar:
            lies = distort(process.liar, core, [((peer,), message) for peer, message in sends])
            sends = [(peer, lie) for (peer,), lie in lies]
        for peer, message in sends:
            self._transmit(process.name, peer, message)

    def _transmit(self, sender: Name, receiver: Name, message: Message) -> None:
        network, chance = self.network, self.random.random
        if receiver not in self.processes or any(
            drops(sender, receiver, message) for drops in self.filters
        ):
            return
        if network.loss and chance() < network.loss.get(get_kind(message), 0):
            return
        for _ in range(1 + (chance() < network.duplication)):
            delay_s = self.random.uniform(*network.delay_s)
            if chance() < network.straggling:
                delay_s += self.random.uniform(0, 5)
            self._post(self.processes[receiver], Received(sender, message), delay_s)
