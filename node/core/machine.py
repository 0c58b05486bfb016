"""The core: `step` takes the time and some events, and returns what to store, send and compute.

It touches no socket, clock, disk or thread, so the same code runs over ZeroMQ and in the simulator.
An event records a fact, answers a peer's request, or delivers blocks that are already final.
`_advance` then looks at all the facts and does whatever is due: all training, proposing and voting
starts there, so the order in which the facts arrived does not matter.

One block, from the top:

    worker       trains on the head's model, and publishes an update     roles.py
    collection   gathers the updates, then the validators' verdicts      collection.py
    agreement    proposes or checks a block, and votes by Tendermint     agreement.py
    _commit      moves the chain on, and begins the next `HeightState`   height.py

Around that, each with one job: `Peers` says who is worth waiting for, `StartGate` when to begin,
and `LostStoreGuard` whether it is safe to sign. `StatusSender` and `Responder` talk to peers.
`CatchUp`, `Backfill` and `Blobs` fetch what this node lacks. `ForkFinder` and
`EquivocationDetector` watch for what must not happen. They share a `Context`, and none of them
refers back to the `Core`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bqfl.ledger.codec import BlobId, Name, decode
from bqfl.ledger.errors import EncodingError, RuleError, SignatureError, require
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Commit, Header, Proposal, Seal, Signed, UpdateScore, Vote
from bqfl.ledger.signing import Signer, read
from bqfl.ledger.state import Chain
from bqfl.node.core import wire
from bqfl.node.core.backfill import Backfill
from bqfl.node.core.blobs import Blobs
from bqfl.node.core.catchup import CatchUp
from bqfl.node.core.collection import PreviousHeight
from bqfl.node.core.context import Context
from bqfl.node.core.early import EarlyRecords
from bqfl.node.core.equivocation import EquivocationDetector
from bqfl.node.core.events import (
    Archive,
    Effects,
    Event,
    LearnerLacks,
    LearnerReady,
    LinkChanged,
    OperatorRequests,
    Received,
    Saved,
)
from bqfl.node.core.forks import ForkFinder
from bqfl.node.core.height import HeightState
from bqfl.node.core.jobs import Trained
from bqfl.node.core.limits import get_backoff_s
from bqfl.node.core.lost_store import LostStoreGuard
from bqfl.node.core.peers import Peers
from bqfl.node.core.records import Gossiped
from bqfl.node.core.responder import Responder
from bqfl.node.core.roles import Worker
from bqfl.node.core.startup import StartGate
from bqfl.node.core.status import StatusSender
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.waiting import explain_wait


class Core:
    """One node's whole protocol. It makes the parts, and hands each event to the right one."""

    def __init__(
        self,
        genesis: Genesis,
        signer: Signer,
        saved: Saved,
        archive: Archive,
        patience_s: float,
        now: float,
    ) -> None:
        self.context = context = Context(genesis, signer, saved, archive, patience_s, now)
        self.peers = peers = Peers(context)
        self.gate = StartGate(context, peers)
        self.store_guard = LostStoreGuard(context, saved.silent_through)
        self.worker = Worker(context, saved.memory)
        self._blobs = blobs = Blobs(context, peers)
        self.pool = TransactionPool(context, blobs)
        self._detector = EquivocationDetector(context, self.pool)
        self._fork_finder = ForkFinder(context, peers)
        self._catch_up = CatchUp(context, peers, blobs)
        self._backfill = Backfill(context, peers, blobs, saved.backfill)
        self._early = EarlyRecords(context)
        self._responder = Responder(context, peers)
        self._status = StatusSender(
            context, self.gate, self.store_guard, self.worker, self.pool, blobs
        )
        self.height = self._begin_height(PreviousHeight())
        self.height.restore(saved.journal)

    @property
    def chain(self) -> Chain:
        return self.context.chain

    def step(self, now: float, events: Iterable[Event]) -> Effects:
        self.context.now = now
        for event in events:
            self._on_event(event)
        self._advance()
        effects, self.context.effects = self.context.effects, Effects()
        effects.sends = [(to, m) for peers, m in effects.sends if (to := self._select(peers, m))]
        return effects

    def explain_wait(self) -> wire.Waiting:
        return explain_wait(self.context, self.peers, self.gate, self.store_guard, self.height)

    def _select(self, peers: tuple[Name, ...], message: wire.Message) -> tuple[Name, ...]:
        """A peer on another task may take our records for too large, and cut the link."""
        if not isinstance(message, wire.Gossip | wire.Certificate):
            return peers
        return tuple(filter(self.peers.is_on_our_task, filter(self.store_guard.may_send_to, peers)))

    def _on_event(self, event: Event) -> None:
        task = self.chain.state.task_number
        match event:
            case Received(peer, message):
                with self._counting_bad_input():
                    self._on_message(peer, message)
            case LinkChanged(peer, is_up):
                self.peers.on_link(peer, is_up)
                self.store_guard.on_link(peer, is_up)
                if is_up:
                    self._status.greet(peer, self.height, self.explain_wait())
                    self.store_guard.ask(peer, self.height.held)
            case Trained() if self.gate.has_learner:  # or it is of the task before
                self.worker.on_trained(event)
            case UpdateScore():
                self.height.validator.on_mark(event)
            case LearnerReady() if event.task == task:
                self.worker.releases_max = event.releases_max
                self.gate.on_learner()
            case LearnerLacks() if event.task == task:
                self.worker.on_learner_lost()
                self.gate.on_learner(event.what)
            case OperatorRequests():
                self._status.requests, self.gate.wait_for_all = event, event.wait_for_all
                self._status.sign_requests()
                with self._counting_bad_input():
                    self.context.learn_changes(event.changes)

    def _on_message(self, peer: Name, message: wire.Message) -> None:
        """Observers may read. Members from blocks that we lack may serve us. Ours may do all."""
        context, is_admitted = self.context, peer in self.chain.admitted
        match message:
            case wire.GetBlocks() if is_admitted:
                self._responder.serve_blocks(peer, message)
            case wire.FetchBlob(blob) if is_admitted:
                self._responder.serve_blob(peer, blob)
            case wire.GetSeal(height) if is_admitted:
                self._responder.serve_seal(peer, height)
            case _ if not context.is_source(peer):
                context.dropped["not a member"] += not is_admitted
            case wire.Status():
                self._on_status(peer, message)
            case wire.Blocks(commits):
                self._on_blocks(peer, commits)
            case wire.Offer():
                self._catch_up.on_offer(peer, message)
            case wire.Blob(content):
                if not self._catch_up.on_blob(peer, blob := BlobId.of(content), content):
                    self._blobs.on_blob(peer, blob, content)
            case wire.Sealed(seal):
                self._fork_finder.on_seal(peer, seal)
            case _ if peer in self.chain.members:
                self._on_members_message(peer, message)

    def _on_members_message(self, peer: Name, message: wire.Message) -> None:
        held = self.height.held
        match message:
            case wire.Gossip(signed):
                self._on_record(peer, signed)
            case wire.Certificate(proposal):
                is_current = self._open(proposal).height == self.chain.next_height
                if is_current and self.store_guard.may_listen(peer):
                    self.height.on_certificate(peer, message)
            case wire.GetUpdates(digests):
                self._responder.send_records(peer, held.select(digests))
            case wire.Recall() if self._responder.may_answer(peer):
                theirs = self._responder.get_signed_by(peer, held)
                self.context.send([peer], self.store_guard.answer(peer, message, theirs))
            case wire.Recalled():
                self._on_recalled(peer, message)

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

    def _on_status(self, peer: Name, status: wire.Status) -> None:
        self.peers.on_status(peer, status)
        self._fork_finder.on_status(peer, status)
        if peer in self.chain.members:
            self.gate.on_status(status)
            self.store_guard.ask(peer, self.height.held)
            self._responder.repair(peer, status, self.height)
            self.pool.set_requests(peer, status.approval, status.transfer)
            self.pool.add_backlog(status.backlog)

    def _on_recalled(self, peer: Name, answer: wire.Recalled) -> None:
        with self._counting_bad_input():  # an honest peer may recall the keys that ours replaced
            for signed in answer.records:
                require(signed.signer == self.context.me, "a record that we did not ask for")
                self._on_record(peer, signed)
        self.store_guard.on_answer(peer, answer)

    def _on_blocks(self, peer: Name, commits: tuple[Commit, ...]) -> None:
        require(commits, "no blocks")
        if not self._backfill.on_blocks(peer, commits):
            for commit, chain in self._catch_up.on_blocks(peer, commits):
                self._commit(commit, chain)

    def _advance(self) -> None:
        context = self.context
        if not context.effects.writes.state and (snapshot := self._catch_up.take_snapshot()):
            self._take_up(*snapshot)
        for peer in self.store_guard.check_links():  # what we sent while it was down is gone
            self._responder.send_records(peer, self.height.held.get_signed_by(context.me))
        while True:
            self.store_guard.advance(self.worker, self.gate.is_open)
            self.peers.on_status(context.me, self._status.get_brief())
            self.gate.advance()
            is_behind = self.peers.get_sure_lead() > 0
            can_work = self.gate.has_learner and self.peers.is_working(context.me) and not is_behind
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
        self._catch_up.advance()
        self._backfill.advance()
        self._blobs.advance()
        self._status.announce(self.height, self.explain_wait)

    def _commit(self, commit: Commit, chain: Chain) -> None:
        context, before = self.context, self.chain.state
        context.effects.writes.commits.append(commit)
        context.effects.arrivals.append(self.height.held.get_arrivals())
        header = read(commit.block.header, Header)
        own_update = self.height.collection.updates.get(context.me)
        if own_update and header.rounds_trained > before.round:
            self.worker.on_commit(header, own_update.digest)
        if (backoff_s := get_backoff_s(chain.state.idle_blocks)) and not chain.is_finished:
            context.effects.warnings.append(
                f"{chain.state.idle_blocks} blocks in a row had too few accepted updates; "
                f"trying again in {backoff_s:.1f} s"
            )
        if header.approvals:
            context.member_history.on_commit(commit.seal)
            context.store_changes()
        previous = self.height.collection.get_summary(header)
        if chain.state.task_number != before.task_number:
            self._blobs.put(commit.block.parameters)
            previous = PreviousHeight()
        self._move_to(chain, header, previous)

    def _take_up(self, seal: Seal, chain: Chain) -> None:
        """Skips to a snapshot. That is as safe as committing: we only ever sign higher up."""
        self._backfill.on_snapshot()
        self.context.effects.writes.snapshot = seal, chain.state
        self._move_to(chain, read(seal.header, Header), PreviousHeight())

    def _move_to(self, chain: Chain, header: Header, previous: PreviousHeight) -> None:
        before = self.chain
        self.context.move_to(chain)
        if chain.state.epoch != before.state.epoch:
            self.pool.on_change()
            self._blobs.on_change()
        if is_new_task := chain.state.task_number != before.state.task_number:
            self.worker.start_task()
        if chain.state.epoch != before.state.epoch:  # new keys are likely to bring the old samples
            departure = self.context.member_history.get_last_departure(self.context.me)
            self.worker.assume_releases(departure)
        if is_new_task or (before.is_finished and not chain.is_finished):
            self.gate.close(is_new_task)
        self.pool.on_commit(header)
        self._status.sign_requests()
        self._detector.on_commit()
        self._catch_up.on_progress()
        self.height = self._begin_height(previous)
        for peer, signed, record in self._early.take(chain.next_height):
            with self._counting_bad_input():
                self.height.on_record(peer, signed, record)

    def _begin_height(self, previous: PreviousHeight) -> HeightState:
        parts = self.peers, self._detector, self.pool, self._blobs
        return HeightState(self.context, *parts, previous)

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
