"""The state transition. A miner runs it to build a block, and everyone runs it again to check."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bqfl.ledger.aggregation.step import aggregate
from bqfl.ledger.codec import BlobId, GetBlob, Hash, Name, sha256
from bqfl.ledger.consensus import Step
from bqfl.ledger.errors import require
from bqfl.ledger.genesis import Plan
from bqfl.ledger.records import (
    Approval,
    Block,
    Commit,
    Evidence,
    Header,
    Record,
    Signed,
    Transfer,
    Update,
    Verdict,
    Vote,
)
from bqfl.ledger.rewards import get_rewards
from bqfl.ledger.signing import Authentic, Signer, authenticate
from bqfl.ledger.state import Chain, State
from bqfl.ledger.transactions.changes import apply_change, get_approved_change, read_next_plan
from bqfl.ledger.transactions.stake import settle
from bqfl.ledger.validation import Ruling, check_update, check_verdict, get_reputation_after, judge


class Transactions(NamedTuple):
    """What a block may do besides training."""

    approvals: Sequence[Authentic[Approval]] = ()
    transfers: Sequence[Authentic[Transfer]] = ()
    evidence: Evidence | None = None
    plan: Plan | None = None  # that the approvals name, if they start a task


NO_TRANSACTIONS = Transactions()


class Contents(NamedTuple):
    """All that a miner may choose. The rest of a block follows from it."""

    updates: Sequence[Authentic[Update]]
    verdicts: Sequence[Authentic[Verdict]]
    transactions: Transactions = NO_TRANSACTIONS


class Executed(NamedTuple):
    block: Block
    chain: Chain  # with the block as its head

    @property
    def hash(self) -> Hash:
        return self.chain.state.head


def _get_no_blob(blob: BlobId) -> None:
    return None


def mine(chain: Chain, miner: Signer, round: int, contents: Contents) -> Executed:
    header, parameters, after = _execute(chain, miner.name, round, contents)
    return _seal(miner.sign(header), contents, parameters, after)


def replay(
    chain: Chain,
    header: Authentic[Header],
    updates: Sequence[Authentic[Update]],
    get_blob: GetBlob = _get_no_blob,
) -> Executed:
    """Raises `RuleError` unless the header is just what an honest miner would have written.

    It raises `MissingPlan` only for a plan that a quorum has approved.
    """
    claimed = header.record
    require(claimed.height == chain.next_height, f"the header gives height {claimed.height}")
    require(claimed.parent == chain.state.head, "the header names another parent")
    approvals = [authenticate(chain, approval, Approval) for approval in claimed.approvals]
    change = get_approved_change(chain, approvals) if approvals else None
    contents = Contents(
        updates,
        [authenticate(chain, verdict, Verdict) for verdict in claimed.verdicts],
        Transactions(
            approvals,
            [authenticate(chain, transfer, Transfer) for transfer in claimed.transfers],
            claimed.evidence,
            read_next_plan(chain, change, get_blob) if change else None,
        ),
    )
    expected, parameters, after = _execute(chain, header.signer, claimed.mined_in_round, contents)
    for field in Header.__struct_fields__:
        require(
            getattr(claimed, field) == getattr(expected, field),
            f"the header's {field.replace('_', ' ')} and the rules disagree",
        )
    return _seal(header, contents, parameters, after)


def apply_commit(chain: Chain, commit: Commit, get_blob: GetBlob = _get_no_blob) -> Chain:
    """Checks a committed block in full, trusting nothing but `chain`."""
    header = authenticate(chain, commit.block.header, Header)
    updates = [authenticate(chain, update, Update) for update in commit.block.updates]
    executed = replay(chain, header, updates, get_blob)
    require(
        commit.block.parameters == executed.block.parameters,
        "the parameters are not the aggregate of the updates",
    )
    check_quorum(chain, commit.precommits, "precommit", header.digest)
    return executed.chain


def check_quorum(
    chain: Chain, votes: Sequence[Signed], step: Step, block: Hash
) -> list[Authentic[Vote]]:
    voters = {vote.signer for vote in votes}
    require(
        len(votes) == len(voters) >= chain.quorum,
        f"a quorum is {chain.quorum} {step}s, one a member; found {len(voters)}",
    )
    checked = [authenticate(chain, vote, Vote) for vote in votes]
    expected = Vote(chain.next_height, checked[0].record.round, step, block)
    for vote in checked:
        require(vote.record == expected, f"the vote of {vote.signer} is not a {step} for the block")
    return checked


def _seal(
    header: Authentic[Header], contents: Contents, parameters: bytes, after: Chain
) -> Executed:
    block = Block(header.signed, tuple(u.signed for u in contents.updates), parameters)
    return Executed(block, after.with_state(replace(after.state, head=header.digest)))


def _execute(
    chain: Chain, miner: Name, round: int, contents: Contents
) -> tuple[Header, bytes, Chain]:
    """Also returns the block's model, and the chain after it. A change comes last, so a block that
    starts a task still holds the last model of the one before."""
    _check_contents(chain, contents)
    require(miner == chain.get_proposer(round), f"the election did not choose {miner} to mine")
    rulings = judge(chain, contents.updates, contents.verdicts)
    state = apply_rulings(chain, rulings)
    earned = get_rewards(chain, miner, rulings) if state.round > chain.state.round else Counter()
    approvals, transfers, evidence, plan = contents.transactions
    state, rewards = settle(
        chain, replace(state, height=chain.next_height), earned, transfers, evidence
    )
    after = chain.with_state(state)
    if approvals:
        after = apply_change(after, get_approved_change(chain, approvals), plan)
    header = Header(
        height=state.height,
        parent=chain.state.head,
        mined_in_round=round,
        election=chain.election,
        verdicts=tuple(verdict.signed for verdict in contents.verdicts),
        approvals=tuple(approval.signed for approval in approvals),
        transfers=tuple(transfer.signed for transfer in transfers),
        evidence=evidence,
        outcomes=tuple(ruling.outcome for ruling in rulings),
        rewards=tuple(rewards.items()),
        rounds_trained=state.round,
        model_hash=sha256(state.parameters),
        state=BlobId.of(after.state.to_snapshot()) if after.state.rules > 1 else None,
    )
    return header, state.parameters, after


def _check_contents(chain: Chain, contents: Contents) -> None:
    lists: tuple[Sequence[Authentic[Record]], ...] = (
        contents.updates,
        contents.verdicts,
        contents.transactions.transfers,
    )
    for kind, records in zip(("updates", "verdicts", "transfers"), lists, strict=True):
        signers = [record.signer for record in records]
        require(signers == sorted(set(signers)), f"the {kind} are not one a member, in name order")
    for update in contents.updates:
        check_update(chain, update)
    for verdict in contents.verdicts:
        check_verdict(chain, verdict)


def apply_rulings(chain: Chain, rulings: Sequence[Ruling]) -> State:
    """The part of a block that trains: one round, if enough updates were accepted."""
    state = chain.state
    reputations = state.reputations | {
        ruling.update.signer: get_reputation_after(chain, ruling.update.signer, ruling.score)
        for ruling in rulings
        if ruling.score is not None
    }
    accepted = [ruling for ruling in rulings if ruling.standing == "accepted"]
    is_enough = len(accepted) >= chain.updates_min
    if not (stepped := aggregate(chain, accepted) if is_enough else None):
        state = replace(state, idle_blocks=state.idle_blocks + 1)
        if not is_enough and not any(ruling.standing == "refused" for ruling in rulings):
            return state  # a matter of timing, which must not change the model to come
        # Training is seeded, so without a new attempt the same updates would fail for ever.
        return replace(
            state, attempt=state.attempt + 1, reputations=reputations, has_step_failed=is_enough
        )
    label_counts = zip(*(ruling.update.record.label_counts for ruling in accepted), strict=True)
    return replace(
        stepped,
        round=state.round + 1,
        attempt=0,
        idle_blocks=0,
        has_step_failed=False,
        held_classes=tuple(label for label, counts in enumerate(label_counts) if any(counts)),
        reputations=reputations,
    )
