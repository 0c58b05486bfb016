"""Draws validators and the order of proposers by stake, in integer arithmetic."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from bqfl.ledger.codec import Name, encode, sha256
from bqfl.ledger.members import Member
from bqfl.ledger.records import Election


def elect(
    members: Sequence[Member], validator_count: int, seed: int, height: int, rules: int
) -> Election:
    """The tickets depend on no block's hash, so a miner cannot grind for better ones."""
    entropy = encode(("election", seed, height))
    tickets = (int.from_bytes(sha256(entropy, index.to_bytes(4))) for index in itertools.count())
    validators = tuple(itertools.islice(_draw(members, tickets, rules), validator_count))
    miners = _draw([member for member in members if member.role == "miner"], tickets, rules)
    stand_ins = _draw([member for member in members if member.role == "worker"], tickets, rules)
    return Election(validators, proposers=(*miners, *stand_ins))


def _draw(members: Sequence[Member], tickets: Iterator[int], rules: int) -> Iterator[Name]:
    """Without replacement, each with probability stake / remaining stake. The broke come last."""
    remaining = [member for member in members if member.stake]
    while remaining:
        bounds = list(itertools.accumulate(member.stake for member in remaining))
        yield remaining.pop(bisect.bisect(bounds, _place(next(tickets), bounds[-1], rules))).name
    yield from (member.name for member in members if not member.stake)


def _place(ticket: int, total: int, rules: int) -> int:
    """The unit of stake that wins: ticket * total / 2^256, which moves by at most one as the total
    does. Version 1 took a remainder, so moving a unit of stake bought a new draw."""
    return ticket * total >> 256 if rules > 1 else ticket % total
