"""Connects consensus, which knows only hashes, to signed proposals, votes, blocks and timers."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bqfl.ledger.blocks import Contents, Executed, Transactions, check_quorum, mine, replay
from bqfl.ledger.codec import BlobId, Hash, Name
from bqfl.ledger.consensus import Backed, Consensus, Step, Timer
from bqfl.ledger.errors import RuleError, require
from bqfl.ledger.records import Commit, Header, Proposal, Signed, Update, Vote
from bqfl.ledger.signing import Authentic, authenticate
from bqfl.ledger.state import MissingPlan
from bqfl.node.core.blobs import Blobs
from bqfl.node.core.collection import Collection
from bqfl.node.core.context import Context
from bqfl.node.core.peers import Peers
from bqfl.node.core.records import RecordPool
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.wire import Certificate


class _Candidate(NamedTuple):
    executed: Executed
    proposal: Signed


class Agreement:
    """For one height. Every record that this node signs is added to `held`."""

    def __init__(
        self,
        context: Context,
        peers: Peers,
        collection: Collection,
        pool: TransactionPool,
        held: RecordPool,
        blobs: Blobs,
    ) -> None:
        chain, me = context.chain, context.me if context.is_member else None
        self.consensus = Consensus(me, chain.quorum, chain.faulty_max)
        self.wanted: set[Hash] = set()  # updates that a proposal names
        self._context = context
        self._peers = peers
        self._collection = collection
        self._pool = pool
        self._held = held
        self._blobs = blobs
        self._missing_plans: dict[Hash, BlobId] = {}  # by block
        self._updates: dict[Hash, Authentic[Update]] = {}
        self._proposed_rounds: set[int] = set()
        self._incomplete: list[tuple[Authentic[Proposal], Authentic[Header]]] = []
        self._unjudged: list[tuple[Authentic[Proposal], Authentic[Header]]] = []
        self._candidates: dict[Hash, _Candidate] = {}
        self._votes: dict[Vote, dict[Name, Signed]] = defaultdict(dict)
        self._timers: dict[tuple[int, Timer], float] = {}
        self._shown_rounds: dict[Name, int] = {}  # of the last certificate sent to each, unasked

    def admits(self, signer: Name, record: Proposal | Vote) -> bool:
        """One record a member and step, at most one round ahead: a flood cannot fill memory."""
        self.consensus.on_seen(signer, record.round)
        if record.round > self.consensus.round + 1:
            return False
        if isinstance(record, Proposal):
            return record.round not in self._proposed_rounds
        return signer not in self.consensus.get_voters(record.round, record.step)

    def add_vote(self, vote: Authentic[Vote]) -> None:
        self._votes[vote.record][vote.signer] = vote.signed
        self.consensus.on_vote(vote.signer, vote.record.round, vote.record.step, vote.record.block)

    def add_update(self, update: Authentic[Update]) -> None:
        self._updates[update.digest] = update
        self.wanted.discard(update.digest)

    def add_proposal(self, proposal: Authentic[Proposal]) -> None:
        chain, record = self._context.chain, proposal.record
        self._proposed_rounds.add(record.round)
        self.consensus.on_seen(proposal.signer, record.round)
        try:
            is_small = len(record.header.body) <= self._context.limits.header_bytes_max
            require(is_small, "too large to be proposed again")
            header = authenticate(chain, record.header, Header)
            require(len(header.record.outcomes) <= len(chain.workers), "too many updates")
            if record.prevotes:
                for vote in check_quorum(chain, record.prevotes, "prevote", header.digest):
                    self.add_vote(vote)
            else:
                require(header.record.mined_in_round == record.round, "mined out of turn")
        except RuleError as error:
            self._reject(proposal, error)
            return
        self.wanted |= {outcome.update for outcome in header.record.outcomes} - self._updates.keys()
        self._incomplete.append((proposal, header))

    def add_certified(
        self, proposal: Authentic[Proposal], prevotes: Iterable[Authentic[Vote]]
    ) -> None:
        """Passes `admits` by. Memory stays bounded, since a round has at most one such block."""
        for vote in prevotes:
            self.add_vote(vote)
        block = proposal.record.header.digest()
        is_known = block in self._candidates or any(h.digest == block for _, h in self._incomplete)
        if not is_known and proposal.record.round <= self.consensus.round + 1:
            self.add_proposal(proposal)

    def get_certificate(self, backed: Backed) -> Certificate:
        proposal = self._candidates[backed.block].proposal
        return Certificate(proposal, self._get_quorum("prevote", backed))

    def get_missing_votes(self, step: Step) -> list[Name]:
        voters = self.consensus.get_voters(self.consensus.round, step)
        return [name for name in self._context.chain.members if name not in voters]

    def advance(self, is_collected: bool) -> tuple[Commit, Executed] | None:
        """Does all that is due, and returns the block if it is now final."""
        self._execute_complete_proposals()
        self._judge_fairness(is_collected)
        while not (decision := self.consensus.get_decision()):
            round = self.consensus.round
            if cast := self.consensus.next_vote():
                if cast.step == "precommit" and cast.block:
                    self._store_lock(Backed(cast.round, cast.block))
                vote = self._context.publish(Vote(self._context.chain.next_height, *cast))
                self._held.add(vote)
                self.add_vote(vote)
            elif round != self.consensus.round:
                continue
            elif self._is_our_turn(is_collected):
                self._propose(self._pool.get_ready())
            elif not self._run_timers(is_collected):
                self._show_certificate()
                return None
        executed = self._candidates[decision.block].executed
        return Commit(executed.block, self._get_quorum("precommit", decision)), executed

    def _execute_complete_proposals(self) -> None:
        incomplete, self._incomplete = self._incomplete, []
        for proposal, header in incomplete:
            digests = [outcome.update for outcome in header.record.outcomes]
            plan = self._missing_plans.get(header.digest)
            if not self.wanted.isdisjoint(digests) or (plan and plan not in self._blobs):
                self._incomplete.append((proposal, header))
                continue
            try:
                if header.digest not in self._candidates:
                    updates = [self._updates[digest] for digest in digests]
                    executed = replay(self._context.chain, header, updates, self._blobs.get)
                    self._candidates[header.digest] = _Candidate(executed, proposal.signed)
                self.consensus.on_valid(header.digest)
                self._unjudged.append((proposal, header))
            except MissingPlan as missing:
                self._missing_plans[header.digest] = missing.plan
                self._blobs.want(missing.plan)
                self._incomplete.append((proposal, header))
            except RuleError as error:
                self._reject(proposal, error)

    def _judge_fairness(self, is_collected: bool) -> None:
        """A valid block may still censor. It then gets no prevote, so the next miner mines."""
        unjudged, self._unjudged = self._unjudged, []
        for proposal, header in unjudged:
            round, collection = proposal.record.round, self._collection
            is_exempt = proposal.record.prevotes or not self._is_first_lap()
            is_above_doubt = (
                is_exempt or not collection.is_open or collection.is_covered_by(header.record)
            )
            # In any lap: liars can make a whole lap fail, but gossip evens out transactions.
            omission = None if proposal.record.prevotes else self._pool.get_omission(header.record)
            if omission:
                self._reject(proposal, RuleError(f"it leaves out an overdue {omission}"))
            elif not is_above_doubt and not is_collected and round == self.consensus.round == 0:
                self._unjudged.append((proposal, header))
            elif is_above_doubt or not collection.is_censored_by(header.record):
                self.consensus.on_proposal(round, header.digest)
            else:
                self._reject(proposal, RuleError("it leaves out an accepted update"))

    def _show_certificate(self) -> None:
        """A member that precommitted nil has missed the quorum, perhaps by a liar's other vote."""
        if not (backed := self.consensus.get_block_to_repeat()):
            return
        abstainers = sorted(self.consensus.get_abstainers(backed.round))
        if unaware := [n for n in abstainers if self._shown_rounds.get(n, -1) < backed.round]:
            self._shown_rounds.update(dict.fromkeys(unaware, backed.round))
            self._context.send(unaware, self.get_certificate(backed))

    def _reject(self, proposal: Authentic[Proposal], error: RuleError) -> None:
        self._context.dropped["invalid block"] += 1
        self._context.effects.warnings.append(f"{proposal.signer} proposed a bad block: {error}")
        self.consensus.on_proposal(proposal.record.round, None)

    def _store_lock(self, lock: Backed) -> None:
        """If every node died now, the locked block could still be proposed again."""
        executed, proposal = self._candidates[lock.block]
        journal = self._context.effects.writes.journal
        journal += [proposal, *executed.block.updates, *self._get_quorum("prevote", lock)]

    def _get_quorum(self, step: Step, backed: Backed) -> tuple[Signed, ...]:
        chain = self._context.chain
        votes = self._votes[Vote(chain.next_height, backed.round, step, backed.block)]
        return tuple(votes[name] for name in sorted(votes)[: chain.quorum])

    def _is_our_turn(self, is_collected: bool) -> bool:
        context, round = self._context, self.consensus.round
        if context.chain.get_proposer(round) != context.me or round in self._proposed_rounds:
            return False
        if "propose" not in self.consensus.get_timers():
            return False
        if not self._peers.is_working(context.me) and self._is_first_lap():
            return False  # the others are not waiting for us, so a proposal would split the vote
        if is_collected or self.consensus.get_block_to_repeat():
            return True
        # In a later round the others have stopped collecting, so we wait only for stragglers.
        return (
            round > 0
            and not context.chain.is_finished
            and self._has_run("propose", context.limits.get_vote_s(round))
        )

    def _propose(self, transactions: Transactions) -> None:
        context, round = self._context, self.consensus.round
        if repeated := self.consensus.get_block_to_repeat():
            executed = self._candidates[repeated.block].executed
            prevotes = self._get_quorum("prevote", repeated)
        else:
            contents = Contents(*self._collection.get_contents(), transactions)
            executed, prevotes = mine(context.chain, context.signer, round, contents), ()
            context.effects.has_mined = True
        height = context.chain.next_height
        proposal = context.publish(Proposal(height, round, executed.block.header, prevotes))
        self._held.add(proposal)
        self._proposed_rounds.add(round)
        self._candidates.setdefault(executed.hash, _Candidate(executed, proposal.signed))
        self.consensus.on_proposal(round, executed.hash)

    def _run_timers(self, is_collected: bool) -> bool:
        """Returns whether one expired."""
        for timer in self.consensus.get_timers():
            is_early = self.consensus.round == 0 or self._context.chain.is_finished
            if timer == "propose" and is_early and not is_collected:
                continue  # slow training, or nothing to do, is not a dead proposer
            if self._has_expired(timer):
                self.consensus.on_timeout(timer)
                return True
        return False

    def _has_expired(self, timer: Timer) -> bool:
        context, round = self._context, self.consensus.round
        if timer == "propose":
            duration_s, awaited = context.limits.get_propose_s(round), []
            if self._peers.is_awaited(proposer := context.chain.get_proposer(round), "proposal"):
                awaited = [proposer]
        else:
            duration_s, missing = context.limits.get_vote_s(round), self.get_missing_votes(timer)
            awaited = [name for name in missing if self._peers.is_present(name)]
        is_informed = timer != "precommit" or self.consensus.knows_every_lock()
        if not awaited and is_informed and self._is_first_lap():
            return True
        if not self._has_run(timer, duration_s):
            return False
        if timer == "propose" and awaited:
            self._peers.on_miss(awaited[0], "proposal")
        return True

    def _has_run(self, timer: Timer, duration_s: float) -> bool:
        key = self.consensus.round, timer
        self._timers[key] = min(self._timers.get(key, math.inf), self._context.now)
        return self._context.has_reached(self._timers[key] + duration_s)

    def _is_first_lap(self) -> bool:
        """After one turn each, guesses about who is alive have failed, and all timers run."""
        return self.consensus.round < len(self._context.chain.members)
