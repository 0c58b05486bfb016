"""Who takes part, and how many of them it takes to decide."""

from collections.abc import Sequence
from typing import Literal

from bqfl.ledger.codec import Count, Data, Name
from bqfl.ledger.errors import require
from bqfl.ledger.keys import PublicKey, is_weak_link_key, is_weak_signing_key

Role = Literal["worker", "miner", "observer"]


class Member(Data, frozen=True):
    name: Name
    role: Role
    signing_key: PublicKey
    link_key: PublicKey
    stake: Count

    @property
    def is_voter(self) -> bool:
        """An observer may read the chain, and nothing else."""
        return self.role != "observer"


def get_faulty_max(member_count: int, byzantine: int | None) -> int:
    """f, the number of members that may lie."""
    return (member_count - 1) // 3 if byzantine is None else byzantine


def get_quorum(member_count: int, faulty_max: int) -> int:
    """The fewest votes such that any two quorums share an honest member."""
    return (member_count + faulty_max + 2) // 2


def check_members(members: Sequence[Member], byzantine: int | None) -> None:
    names = [member.name for member in members]
    repeated = sorted({name for name in names if names.count(name) > 1})
    require(not repeated, f"two members are called {', '.join(repeated)}; names must differ")
    require(names == sorted(names), "members are not in name order")
    keys = [key for member in members for key in (member.signing_key, member.link_key)]
    require(len(set(keys)) == len(keys), "two members share a key; each needs its own")
    for member in members:
        weak = is_weak_signing_key(member.signing_key) or is_weak_link_key(member.link_key)
        require(not weak, f"{member.name} has a key that anyone could forge; make a new one")
    require(any(member.role == "worker" for member in members), "a chain needs a worker")
    voters = sum(member.is_voter for member in members)
    faulty_max = get_faulty_max(voters, byzantine)
    require(
        voters > 3 * faulty_max,
        f"tolerating {faulty_max} lying members takes at least {3 * faulty_max + 1} members, "
        f"not {voters}; add members or lower --byzantine",
    )
