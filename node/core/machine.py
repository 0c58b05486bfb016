"""The core: `step` takes the time and some events, and returns what to store, send and compute.

It touches no socket, clock, disk or thread, so the same code runs over ZeroMQ and in the simulator.
An event records a fact, answers a peer's request, or delivers blocks that are already final.
`_advance` then looks at all the facts and does whatever is due: all training, proposing and voting
starts there, so the order in which the facts arrived does not matter.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import Name, decode
from bqfl.ledger.errors import EncodingError, RuleError, SignatureError, require
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Approval, Commit, Header, Proposal, Signed, UpdateScore, Vote
from bqfl.ledger.signing import Signer, read
from bqfl.ledger.state import Chain
from bqfl.node.core.catchup import EarlyRecords, Puller
from bqfl.node.core.collection import PreviousHeight
from bqfl.node.core.context import Context
from bqfl.node.core.equivocation import EquivocationDetector
from bqfl.node.core.events import (
    Effects,
    Event,
    LearnerReady,
    LinkChanged,
    OperatorRequests,
    Received,
    Saved,
)
from bqfl.node.core.forks import Archive, ForkFinder
from bqfl.node.core.height import HeightState
from bqfl.node.core.history import History
from bqfl.node.core.jobs import Trained
from bqfl.node.core.limits import Limits, get_backoff_s
from bqfl.node.core.lost_store import LostStoreGuard
from bqfl.node.core.outreach import Outreach
from bqfl.node.core.peers import Peers
from bqfl.node.core.records import Gossiped
from bqfl.node.core.roles import Worker
from bqfl.node.core.startup import StartGate
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.wire import (
    Blocks,
    Certificate,
    GetBlocks,
    GetSeal,
    GetUpdates,
    Gossip,
    Message,
    Recall,
    Recalled,
    Seal,
    Status,
)


class Core:
    def __init__(
        self,
        genesis: Genesis,
        signer: Signer,
        saved: Saved,
        archive: Archive,
        limits: Limits,
        now: float,
    ) -> None:
        chain, history = Chain(genesis, saved.state), History(signer.name, saved)
        self.context = context = Context(signer, chain, history, limits, now)
        self.peers = Peers(context)
        self.gate = StartGate(context, self.peers)
        self.store_guard = LostStoreGuard(context, saved.silent_through)
        self.pool = TransactionPool(context)
        self._detector = EquivocationDetector(context, self.pool)
        self.worker = Worker(context, saved.memory)
        self.height = HeightState(context, self.peers, self._detector, self.pool, PreviousHeight())
        self.height.restore(saved.journal)
        self._fork_finder = ForkFinder(context, self.peers, archive)
        self.is_learner_ready = False
        self._puller = Puller(context, self.peers)
        self._early = EarlyRecords(context)
        self._outreach = Outreach(self)

    @property
    def chain(self) -> Chain:
        return self.context.chain

    def step(self, now: float, events: Iterable[Event]) -> Effects:
        self.context.now = now
        for event in events:
            self._on_event(event)
        self._advance()
        effects, self.context.effects = self.context.effects, Effects()
        get_receivers = self.store_guard.get_receivers
        effects.sends = [(to, m) for peers, m in effects.sends if (to := get_receivers(peers, m))]
        return effects

    def _on_event(self, event: Event) -> None:
        match event:
            case Received(peer, message):
                with self._counting_bad_input():
                    self._on_message(peer, message)
            case LinkChanged(peer, is_up):
                self.peers.on_link(peer, is_up)
                self.store_guard.on_link(peer, is_up)
                if is_up:
                    self._outreach.greet(peer)
                    self.store_guard.ask(peer, self.height.held)
            case Trained():
                self.worker.on_trained(event)
            case UpdateScore():
                self.height.validator.on_mark(event)
            case LearnerReady():
                self.is_learner_ready = True
                self.gate.on_learner_ready()
            case OperatorRequests():
                self._outreach.requests, self.gate.wait_for_all = event, event.wait_for_all
                self._outreach.sign_requests()

    def _on_message(self, peer: Name, message: Message) -> None:
        is_reading = isinstance(message, GetBlocks | GetSeal)
        if peer not in (self.chain.admitted if is_reading else self.chain.members):
            self.context.dropped["not a member"] += peer not in self.chain.admitted
            return
        match message:
            case Gossip(signed):
                self._on_record(peer, signed)
            case Certificate(proposal):
                is_current = self._open(proposal).height == self.chain.next_height
                if is_current and self.store_guard.may_listen(peer):
                    self.height.on_certificate(peer, message)
            case Status():
                self._on_status(peer, message)
            case GetUpdates(digests):
                self._outreach.serve_updates(peer, digests)
            case GetBlocks(after):
                self._outreach.serve_blocks(peer, after)
            case Blocks(commits):
                self._on_blocks(peer, commits)
            case Recall() if self._outreach.may_answer(peer):
                self.context.send([peer], self.store_guard.answer(peer, message, self.height.held))
            case Recalled():
                self._on_recalled(peer, message)
            case GetSeal(height) if self._outreach.may_answer(peer):
                if seal := self._fork_finder.get_seal(height):
                    self.context.send([peer], seal)
            case Seal():
                self._fork_finder.on_seal(peer, message)

    def _open(self, signed: Signed) -> Gossiped:
        require(len(signed.body) <= self.context.limits.record_bytes_max, "too large")
        record: Gossiped = decode(signed.body, Gossiped)
        return record

    def _on_record(self, peer: Name, signed: Signed) -> None:
        record = self._open(signed)
        if signed.signer == self.context.me:
            self.store_guard.on_own_record(peer, signed, record.height)
        elif signed.signer == peer and isinstance(record, Vote):
            self.context.history.on_vote(signed, record)
        if isinstance(record, Proposal | Vote) and not self.store_guard.may_listen(peer):
            return  # the peer sends it again
        if record.height == self.chain.next_height:
            self.height.on_record(peer, signed, record)
        elif record.height > self.chain.next_height:
            self._early.add(peer, signed, record)
        else:
            self.context.dropped["stale"] += 1
            if isinstance(record, Proposal | Vote):
                self._detector.compare(signed, record)

    def _on_status(self, peer: Name, status: Status) -> None:
        self.peers.on_status(peer, status)
        self.gate.on_status(status)
        self.store_guard.ask(peer, self.height.held)
        self._fork_finder.on_status(peer, status)
        self._outreach.repair(peer, status)
        self.pool.set_requests(peer, status.approval, status.transfer)
        self.pool.add_backlog(status.backlog)

    def _on_recalled(self, peer: Name, answer: Recalled) -> None:
        with self._counting_bad_input():  # an honest peer may recall the keys that ours replaced
            for signed in answer.records:
                require(signed.signer == self.context.me, "a record that we did not ask for")
                self._on_record(peer, signed)
        self.store_guard.on_answer(peer, answer)

    def _on_blocks(self, peer: Name, commits: tuple[Commit, ...]) -> None:
        require(self._puller.accepts(peer) and commits, "blocks that we did not ask for")
        was_sound = False
        try:
            for commit in commits:
                if read(commit.block.header, Header).height > self.chain.state.height:
                    self._commit(commit, apply_commit(self.chain, commit))
            was_sound = True
        finally:
            self._puller.on_reply(peer, was_sound)

    def _advance(self) -> None:
        context = self.context
        for peer in self.store_guard.check_links():
            self._outreach.send_again(peer)
        while True:
            self.store_guard.advance(self.worker, self.gate.is_open)
            self.peers.on_status(context.me, self._outreach.get_status())
            self.gate.advance()
            is_behind = len(self.peers.get_leads()) > self.chain.faulty_max
            can_work = self.peers.is_working(context.me) and not is_behind
            if can_work:
                self.height.work(self.worker)
            if self.gate.is_open:
                self.height.collection.advance()
            if can_work:
                self.height.validate()
            decided = self.height.agree(self.store_guard.may_sign)
            if decided is None:
                break
            self._commit(decided[0], decided[1].chain)
        self._puller.advance()
        self._outreach.announce()

    def _commit(self, commit: Commit, chain: Chain) -> None:
        context, before = self.context, self.chain.state
        writes = context.effects.writes
        writes.commits.append(commit)
        writes.state = chain.state
        writes.journal.clear()
        context.effects.arrivals.append(self.height.held.get_arrivals())
        header = read(commit.block.header, Header)
        own_update = self.height.collection.updates.get(context.me)
        if own_update and chain.state.round > before.round:
            self.worker.on_commit(header, own_update.digest)
        if (backoff_s := get_backoff_s(chain.state.idle_blocks)) and not chain.is_finished:
            context.effects.warnings.append(
                f"{chain.state.idle_blocks} blocks in a row had too few accepted updates; "
                f"trying again in {backoff_s:.1f} s"
            )

        context.chain = chain
        if header.approvals and (removed := read(header.approvals[0], Approval).remove):
            context.history.on_removal(removed)
        context.store_history()
        self.pool.on_commit(header)
        self._outreach.sign_requests()
        self._detector.on_commit()
        self._puller.on_commit()
        past = self.height.collection.get_summary(header)
        self.height = HeightState(context, self.peers, self._detector, self.pool, past)
        for peer, signed, record in self._early.take(chain.next_height):
            with self._counting_bad_input():
                self.height.on_record(peer, signed, record)

    @contextmanager
    def _counting_bad_input(self) -> Iterator[None]:
        try:
            yield
        except EncodingError:
            self.context.dropped["malformed"] += 1
        except SignatureError:
            self.context.dropped["bad signature"] += 1
        except RuleError:
            self.context.dropped["against the rules"] += 1
