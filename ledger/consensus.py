"""Tendermint for one height, over opaque block hashes.

This is Algorithm 1 of Buchman, Kwon and Milosevic (arXiv:1807.04938); line numbers below refer to
it. The caller reports what it has seen and asks what to do next. The step and the lock are not
stored but read off this member's own votes, so replaying those votes restores a crashed node.
"""

from collections import defaultdict
from typing import Literal, NamedTuple

from bqfl.ledger.codec import Hash, Name

Step = Literal["prevote", "precommit"]
Timer = Literal["propose", "prevote", "precommit"]
Choice = Hash | None  # None is a vote for no block

STEPS: tuple[Step, ...] = ("prevote", "precommit")


class Cast(NamedTuple):
    """Sign this vote, store it, report it through `on_vote`, and only then send it."""

    round: int
    step: Step
    block: Choice


class Backed(NamedTuple):
    """A block that had a quorum in some round."""

    round: int
    block: Hash


class Consensus:
    """One member's view of one height: the votes seen so far, and the vote that is due."""

    def __init__(self, me: Name | None, quorum: int, faulty_max: int) -> None:
        """`me` is None for a node that follows without voting."""
        self.round = 0
        self.is_voting = me is not None  # the caller turns it off while this member may not sign
        self._me = me
        self._quorum = quorum
        self._faulty_max = faulty_max
        self._valid: set[Hash] = set()
        self._proposed: dict[int, Choice] = {}
        self._votes: dict[tuple[int, Step], dict[Choice, set[Name]]] = defaultdict(dict)
        self._voters: dict[tuple[int, Step], set[Name]] = defaultdict(set)
        self._backed: dict[Step, set[Backed]] = {step: set() for step in STEPS}
        self._own: dict[tuple[int, Step], Choice] = {}
        self._highest_rounds: dict[Name, int] = {}
        self._expired: set[Timer] = set()

    def on_valid(self, block: Hash) -> None:
        """The block has been executed, so a quorum for it can be acted on."""
        self._valid.add(block)

    def on_proposal(self, round: int, block: Choice) -> None:
        """Call with None for a block that does not deserve our prevote."""
        self._proposed.setdefault(round, block)
        if block is not None:
            self.on_valid(block)

    def on_vote(self, voter: Name, round: int, step: Step, block: Choice) -> None:
        """A liar may count for two blocks. That is safe: quorums overlap in an honest member."""
        backers = self._votes[round, step].setdefault(block, set())
        backers.add(voter)
        self._voters[round, step].add(voter)
        if block is not None and len(backers) >= self._quorum:
            self._backed[step].add(Backed(round, block))
        if voter == self._me:
            self._own.setdefault((round, step), block)
        self.on_seen(voter, round)

    def on_seen(self, member: Name, round: int) -> None:
        """Line 55: follow f + 1 members to a later round. Costs one integer a member."""
        if member == self._me:
            self._enter(round)
        elif round > self._highest_rounds.get(member, 0):
            self._highest_rounds[member] = round
            rounds = sorted(self._highest_rounds.values(), reverse=True)
            if len(rounds) > self._faulty_max:
                self._enter(rounds[self._faulty_max])

    def on_timeout(self, timer: Timer) -> None:
        self._expired.add(timer)

    def get_voters(self, round: int, step: Step) -> set[Name]:
        return self._voters.get((round, step), set())

    def get_proposed(self, round: int) -> Choice:
        return self._proposed.get(round)

    def is_settled(self, round: int, step: Step, block: Choice) -> bool:
        """Whether one more such vote would change nothing."""
        return block in self._valid and (round, block) in self._backed[step]

    def get_abstainers(self, round: int) -> set[Name]:
        """The members that precommitted no block in that round."""
        return self._votes[round, "precommit"].get(None, set())

    def knows_every_lock(self) -> bool:
        """Whether we could propose again each block that a member precommitted in this round."""
        blocks = self._votes[self.round, "precommit"].keys() - {None}
        return all(self.is_settled(self.round, "prevote", block) for block in blocks)

    def get_timers(self) -> list[Timer]:
        """The timers that should be running in this round (lines 21, 34 and 47)."""
        timers: list[Timer] = []
        due = [step for step in STEPS if self.is_voting and (self.round, step) not in self._own]
        if "prevote" in due:
            timers.append("propose")
        elif due and self._has_any("prevote"):
            timers.append("prevote")
        if self._has_any("precommit"):
            timers.append("precommit")
        return [timer for timer in timers if timer not in self._expired]

    def get_decision(self) -> Backed | None:
        """Line 49."""
        return self._get_latest("precommit")

    def get_block_to_repeat(self) -> Backed | None:
        """Line 15: a proposer repeats the latest block that a quorum prevoted."""
        return self._get_latest("prevote")

    def get_lock(self) -> Backed | None:
        """Line 38: precommitting a block locks it."""
        return max(
            (
                Backed(round, block)
                for (round, step), block in self._own.items()
                if step == "precommit" and block is not None
            ),
            default=None,
        )

    def next_vote(self) -> Cast | None:
        """Moves to the next round if this one has failed, and returns a vote that is due."""
        # Line 47's wait lets all learn of a lock. After a quorum of nil prevotes there is none.
        if "precommit" in self._expired or all(map(self._has_nil, STEPS)):
            self._enter(self.round + 1)
        if not self.is_voting:
            return None
        for step in STEPS:
            # Not in the paper, whose gossip never forgets. Here the votes that carried us
            # forward may die with their holders, and those left behind then need ours.
            if self.round > 0 and (self.round - 1, step) not in self._own:
                return Cast(self.round - 1, step, None)
        if (self.round, "prevote") not in self._own:
            return self._prevote()
        if (self.round, "precommit") not in self._own:
            return self._precommit()
        return None

    def _prevote(self) -> Cast | None:
        """Lines 22 to 33, and 57."""
        if self.round in self._proposed:
            block = self._proposed[self.round]
            return Cast(self.round, "prevote", block if self._is_allowed_by_lock(block) else None)
        return Cast(self.round, "prevote", None) if "propose" in self._expired else None

    def _is_allowed_by_lock(self, block: Choice) -> bool:
        lock = self.get_lock()
        return (
            lock is None
            or lock.block == block
            or any(b.block == block and b.round >= lock.round for b in self._backed["prevote"])
        )

    def _precommit(self) -> Cast | None:
        """Lines 36 to 46, and 61."""
        for backed in self._backed["prevote"]:
            if backed.round == self.round and backed.block in self._valid:
                return Cast(self.round, "precommit", backed.block)
        if "prevote" in self._expired or self._has_nil("prevote"):
            return Cast(self.round, "precommit", None)
        return None

    def _enter(self, round: int) -> None:
        if round > self.round:
            self.round = round
            self._expired.clear()

    def _get_latest(self, step: Step) -> Backed | None:
        return max((b for b in self._backed[step] if b.block in self._valid), default=None)

    def _has_any(self, step: Step) -> bool:
        return len(self.get_voters(self.round, step)) >= self._quorum

    def _has_nil(self, step: Step) -> bool:
        return len(self._votes[self.round, step].get(None, ())) >= self._quorum
