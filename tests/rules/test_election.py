import hashlib
from collections import Counter

import msgpack
import pytest
from msgspec.structs import replace

from bqfl.ledger.election import elect
from bqfl.node.sim.toy import make_genesis

MEMBERS = make_genesis().members


def with_stakes(*stakes):
    return [replace(member, stake=stake) for member, stake in zip(MEMBERS, stakes, strict=True)]


def test_chances_follow_stake():
    members = with_stakes(300, 100, 50, 50, 100, 100, 100, 200, 0)
    elections = [elect(members, 5, seed=0, height=height, rules=2) for height in range(4000)]
    first_validators = Counter(election.validators[0] for election in elections)
    for member in members:
        assert first_validators[member.name] / 4000 == pytest.approx(member.stake / 1000, abs=0.02)
    first_miners = Counter(election.proposers[0] for election in elections)
    assert first_miners["miner-0"] / 4000 == pytest.approx(0.75, abs=0.02)


def test_everyone_proposes_once_with_the_miners_first():
    election = elect(with_stakes(0, 1, 1, 0, 1, 1, 1, 1, 1), 5, seed=0, height=1, rules=2)
    assert len(set(election.validators)) == 5
    assert election.proposers[:2] == ("miner-1", "miner-0")
    assert sorted(election.proposers) == [member.name for member in MEMBERS]


def test_the_first_ticket_is_a_hash_of_the_seed_and_the_height():
    """Stored headers hold their elections, so the tickets can never change."""
    for height in range(10):
        ticket = hashlib.sha256(msgpack.packb(["election", 7, height]) + bytes(4)).digest()
        members, number = with_stakes(*[1] * 9), int.from_bytes(ticket)
        for rules, place in ((1, number % 9), (2, number * 9 // 2**256)):
            assert elect(members, 1, 7, height, rules).validators == (MEMBERS[place].name,)


@pytest.mark.parametrize(("rules", "changed"), [(1, range(300, 700)), (2, range(3))])
def test_moving_a_unit_of_stake_buys_a_new_draw_only_under_the_first_rules(rules, changed):
    before, after = with_stakes(*[1000] * 9), with_stakes(999, 1000, 1001, *[1000] * 6)

    def get_miner(members, height):
        return elect(members, 5, 0, height, rules).proposers[0]

    assert sum(get_miner(before, h) != get_miner(after, h) for h in range(1000)) in changed
