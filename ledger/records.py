"""Everything that a member signs, and the blocks made of it."""

import functools
from typing import Literal

from bqfl.ledger.codec import BlobId, Count, Data, Hash, Name, sha256
from bqfl.ledger.consensus import Step
from bqfl.ledger.genesis import Score
from bqfl.ledger.keys import Signature
from bqfl.ledger.members import Member

Standing = Literal["accepted", "refused", "late"]


class Signed(Data, frozen=True, dict=True):
    """A record as it travels and is stored. The body's first field names its kind."""

    signer: Name
    body: bytes
    signature: Signature

    def digest(self) -> Hash:
        return self._digest

    @functools.cached_property
    def _digest(self) -> Hash:
        return sha256(self.signer.encode(), b"\0", self.body)


class Update(Data, frozen=True, tag="update"):
    height: Count
    parent: Hash
    label_counts: tuple[Count, ...]
    loss: float  # the worker's own word; shown to people, never used by the rules
    values: bytes


class UpdateScore(Data, frozen=True):
    update: Hash
    score: Score
    expected_norm: float | None


class Verdict(Data, frozen=True, tag="verdict"):
    height: Count
    parent: Hash
    marks: tuple[UpdateScore, ...]


class Approval(Data, frozen=True, tag="approval"):
    """Consent to one change. `epoch` counts past changes, so it cannot be replayed."""

    epoch: Count
    add: Member | None = None
    remove: Name | None = None
    rules: Count | None = None  # the version to move to
    rounds: Count | None = None  # in all, for the current task
    task: BlobId | None = None  # the `Plan` of the next task


class Transfer(Data, frozen=True, tag="transfer"):
    """`sequence` counts the sender's earlier transfers, so this one cannot be replayed."""

    sequence: Count
    to: Name
    amount: Count


class Evidence(Data, frozen=True):
    """Two different votes, or proposals, that one member signed for the same step."""

    first: Signed
    second: Signed


class Election(Data, frozen=True):
    validators: tuple[Name, ...]
    proposers: tuple[Name, ...]  # the miners, then the workers who stand in for them


class Outcome(Data, frozen=True):
    worker: Name
    update: Hash
    standing: Standing
    score: Score | None


class Header(Data, frozen=True, tag="header"):
    """Signed by its miner. Its digest is the block's hash."""

    height: Count
    parent: Hash
    mined_in_round: Count  # of consensus
    election: Election
    verdicts: tuple[Signed, ...]
    approvals: tuple[Signed, ...]
    transfers: tuple[Signed, ...]
    evidence: Evidence | None
    outcomes: tuple[Outcome, ...]
    rewards: tuple[tuple[Name, int], ...]
    rounds_trained: Count  # this and the model are of the task that the block worked on
    model_hash: Hash
    state: BlobId | None = None  # of the snapshot after the block; from version 2 of the rules


class Proposal(Data, frozen=True, tag="proposal"):
    """Names updates by hash and holds no parameters: each member rebuilds the block itself."""

    height: Count
    round: Count
    header: Signed
    prevotes: tuple[Signed, ...]  # the quorum behind a block that is proposed again


class Vote(Data, frozen=True, tag="vote"):
    height: Count
    round: Count
    step: Step
    block: Hash | None


Record = Update | Verdict | Approval | Transfer | Header | Proposal | Vote


class Block(Data, frozen=True):
    header: Signed
    updates: tuple[Signed, ...]
    parameters: bytes


class Seal(Data, frozen=True):
    """A header and the quorum of precommits that made it final."""

    header: Signed
    precommits: tuple[Signed, ...]


class Commit(Data, frozen=True):
    """A block and the quorum of precommits that made it final."""

    block: Block
    precommits: tuple[Signed, ...]

    @property
    def seal(self) -> Seal:
        return Seal(self.block.header, self.precommits)
