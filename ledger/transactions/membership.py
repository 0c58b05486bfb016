"""Members change one at a time, with the signed approval of a quorum."""

from collections.abc import Sequence

from bqfl.ledger.errors import require
from bqfl.ledger.genesis import check_first_stake
from bqfl.ledger.members import Member, check_members
from bqfl.ledger.records import Approval
from bqfl.ledger.signing import Authentic
from bqfl.ledger.state import Chain


def get_members_after(
    chain: Chain, members: Sequence[Member], change: Approval
) -> tuple[Member, ...]:
    """Removing and adding one name in the same change replaces that member's keys."""
    require(change.epoch == chain.state.epoch, "the approval is for another set of members")
    require(change.add or change.remove, "the approval changes nothing")
    require(change.remove in (None, *chain.admitted), f"{change.remove} is not a member")
    after = [member for member in members if member.name != change.remove]
    if change.add:
        check_first_stake(chain.genesis, change.add)
        after = sorted([*after, change.add], key=lambda member: member.name)
    members_max = chain.genesis.members_max
    require(len(after) <= members_max, f"this chain takes at most {members_max} members")
    check_members(after, chain.genesis.byzantine)
    return tuple(after)


def get_approved_change(chain: Chain, approvals: Sequence[Authentic[Approval]]) -> Approval:
    changes = {approval.record for approval in approvals}
    require(len(changes) == 1, "the approvals are not all for one change")
    approvers = {approval.signer for approval in approvals}
    require(
        len(approvals) == len(approvers) >= chain.quorum,
        f"a change of members takes {chain.quorum} approvals, one a member",
    )
    return changes.pop()
