"""Every way that stake moves: transfers first, then rewards and penalties, then slashing."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from bqfl.ledger.codec import Name, decode
from bqfl.ledger.errors import require
from bqfl.ledger.records import Evidence, Proposal, Transfer, Vote
from bqfl.ledger.signing import Authentic, check_signature
from bqfl.ledger.state import Chain, State

Slot = tuple[int, int, str]  # (height, round, step), for which a member signs only once


def get_slot(record: Proposal | Vote) -> Slot:
    return record.height, record.round, record.step if isinstance(record, Vote) else "propose"


def check_transfer(chain: Chain, sender: Name, transfer: Transfer) -> None:
    require(sender in chain.members, f"{sender} is not a member with stake")
    stake = chain.members[sender].stake
    require(
        transfer.sequence == chain.state.transfers_made.get(sender, 0),
        f"the transfer of {sender} is out of sequence",
    )
    require(transfer.to in chain.members.keys() - {sender}, f"{transfer.to} is not another member")
    require(
        0 < transfer.amount <= stake, f"{sender} has {stake}, and cannot send {transfer.amount}"
    )


def check_evidence(chain: Chain, evidence: Evidence) -> int:
    """Returns the height of the offence. Each height is punished once."""
    first, second = evidence.first, evidence.second
    slots = [get_slot(decode(signed.body, Proposal | Vote)) for signed in (first, second)]
    require(
        first.signer == second.signer and slots[0] == slots[1] and first.body != second.body,
        "the evidence shows no conflict",
    )
    height = slots[0][0]
    is_new = chain.state.slashed_for.get(first.signer, 0) < height <= chain.next_height
    require(is_new, "the evidence is of an offence that cannot be punished now")
    for signed in (first, second):
        check_signature(chain, signed, "evidence")
    return height


def settle(
    chain: Chain,
    state: State,
    earned: Counter[Name],
    transfers: Sequence[Authentic[Transfer]],
    evidence: Evidence | None,
) -> tuple[State, dict[Name, int]]:
    """Returns the new state, and the stake that the block makes or burns for each member."""
    stakes = {member.name: member.stake for member in state.members}
    made, slashed_for = dict(state.transfers_made), dict(state.slashed_for)
    for transfer in transfers:
        check_transfer(chain, transfer.signer, transfer.record)
        stakes[transfer.signer] -= transfer.record.amount
        stakes[transfer.record.to] += transfer.record.amount
        made[transfer.signer] = transfer.record.sequence + 1
    rewards = {name: max(amount, -stakes[name]) for name, amount in earned.items()}
    if evidence:
        offender = evidence.first.signer
        slashed_for[offender] = check_evidence(chain, evidence)
        reward = rewards.get(offender, 0)
        slash = (stakes[offender] + reward) * chain.task.pay.slash_percent // 100
        rewards[offender] = reward - slash
    members = tuple(
        replace(m, stake=stakes[m.name] + rewards.get(m.name, 0)) for m in state.members
    )
    after = replace(state, members=members, transfers_made=made, slashed_for=slashed_for)
    return after, dict(sorted(rewards.items()))
