"""The state transition. A miner runs it to build a block, and everyone runs it again to check."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bqfl.ledger.aggregation.step import aggregate
from bqfl.ledger.codec import Hash, Name, sha256
from bqfl.ledger.consensus import Step
from bqfl.ledger.errors import require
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
from bqfl.ledger.transactions.membership import get_approved_change, get_members_after
from bqfl.ledger.transactions.stake import settle
from bqfl.ledger.validation import Ruling, check_update, check_verdict, get_reputation_after, judge


class Transactions(NamedTuple):
    """What a block may do besides training."""

    approvals: Sequence[Authentic[Approval]] = ()
    transfers: Sequence[Authentic[Transfer]] = ()
    evidence: Evidence | None = None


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


def mine(chain: Chain, miner: Signer, round: int, contents: Contents) -> Executed:
    header, state = _execute(chain, miner.name, round, contents)
    return _seal(chain, miner.sign(header), contents, state)


def replay(
    chain: Chain, header: Authentic[Header], updates: Sequence[Authentic[Update]]
) -> Executed:
    """Raises `RuleError` unless the header is just what an honest miner would have written."""
    claimed = header.record
    require(claimed.height == chain.next_height, f"the header gives height {claimed.height}")
    require(claimed.parent == chain.state.head, "the header names another parent")
    contents = Contents(
        updates,
        [authenticate(chain, verdict, Verdict) for verdict in claimed.verdicts],
        Transactions(
            [authenticate(chain, approval, Approval) for approval in claimed.approvals],
            [authenticate(chain, transfer, Transfer) for transfer in claimed.transfers],
            claimed.evidence,
        ),
    )
    expected, state = _execute(chain, header.signer, claimed.mined_in_round, contents)
    for field in Header.__struct_fields__:
        require(
            getattr(claimed, field) == getattr(expected, field),
            f"the header's {field.replace('_', ' ')} and the rules disagree",
        )
    return _seal(chain, header, contents, state)


def apply_commit(chain: Chain, commit: Commit) -> Chain:
    """Checks a committed block in full, trusting nothing but `chain`."""
    header = authenticate(chain, commit.block.header, Header)
    updates = [authenticate(chain, update, Update) for update in commit.block.updates]
    executed = replay(chain, header, updates)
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


def _seal(chain: Chain, header: Authentic[Header], contents: Contents, state: State) -> Executed:
    block = Block(header.signed, tuple(u.signed for u in contents.updates), state.parameters)
    return Executed(block, Chain(chain.genesis, replace(state, head=header.digest)))


def _execute(chain: Chain, miner: Name, round: int, contents: Contents) -> tuple[Header, State]:
    _check_contents(chain, contents)
    require(miner == chain.get_proposer(round), f"the election did not choose {miner} to mine")
    rulings = judge(chain, contents.updates, contents.verdicts)
    state = _train(chain, rulings)
    earned = get_rewards(chain, miner, rulings) if state.round > chain.state.round else Counter()
    approvals, transfers, evidence = contents.transactions
    state, rewards = settle(
        chain, replace(state, height=chain.next_height), earned, transfers, evidence
    )
    if approvals:
        state = _change_members(chain, state, get_approved_change(chain, approvals))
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
    )
    return header, state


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


def _train(chain: Chain, rulings: Sequence[Ruling]) -> State:
    state = chain.state
    reputations = state.reputations | {
        ruling.update.signer: get_reputation_after(chain, ruling.update.signer, ruling.score)
        for ruling in rulings
        if ruling.score is not None
    }
    accepted = [ruling for ruling in rulings if ruling.standing == "accepted"]
    if len(accepted) < chain.updates_min:
        state = replace(state, idle_blocks=state.idle_blocks + 1)
        if not any(ruling.standing == "refused" for ruling in rulings):
            return state  # a matter of timing, which must not change the model to come
        # Training is seeded, so without a new attempt the same updates would fail for ever.
        return replace(state, attempt=state.attempt + 1, reputations=reputations)
    label_counts = zip(*(ruling.update.record.label_counts for ruling in accepted), strict=True)
    return replace(
        aggregate(chain, accepted),
        round=state.round + 1,
        attempt=0,
        idle_blocks=0,
        held_classes=tuple(label for label, counts in enumerate(label_counts) if any(counts)),
        reputations=reputations,
    )


def _change_members(chain: Chain, state: State, change: Approval) -> State:
    return replace(
        state,
        members=get_members_after(chain, state.members, change),
        epoch=state.epoch + 1,
        reputations={name: r for name, r in state.reputations.items() if name != change.remove},
    )
