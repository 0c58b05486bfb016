"""Members change one at a time, with the signed approval of a quorum."""

from collections.abc import Sequence

from bqfl.ledger.errors import require
from bqfl.ledger.genesis import check_first_stake
from bqfl.ledger.members import Member, check_members
from bqfl.ledger.records import Approval
from bqfl.ledger.state import Chain


def get_members_after(
    chain: Chain, members: Sequence[Member], change: Approval
) -> tuple[Member, ...]:
    """Removing and adding one name in the same change replaces that member's keys."""
    require(change.remove in (None, *chain.admitted), f"{change.remove} is not a member")
    after = [member for member in members if member.name != change.remove]
    if change.add:
        check_first_stake(chain.genesis, change.add)
        after = sorted([*after, change.add], key=lambda member: member.name)
    members_max = chain.genesis.members_max
    require(len(after) <= members_max, f"this chain takes at most {members_max} members")
    check_members(after, chain.genesis.byzantine)
    return tuple(after)
