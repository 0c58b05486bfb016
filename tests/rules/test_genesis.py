import struct

import pytest
from msgspec.structs import replace

from bqfl.ledger.errors import RuleError, SignatureError
from bqfl.ledger.genesis import check_genesis
from bqfl.ledger.members import get_faulty_max, get_quorum
from bqfl.ledger.records import Update
from bqfl.ledger.signing import authenticate
from bqfl.node.sim.toy import make_genesis
from tests.support import blocks

GENESIS = make_genesis()
ORDER_8_POINT = "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"


def with_first_member(**changes):
    first, *rest = GENESIS.members
    return replace(GENESIS, members=(replace(first, **changes), *rest))


def test_nine_members_need_six_or_five_if_nobody_lies():
    assert (get_faulty_max(9, None), get_quorum(9, 2), get_quorum(9, 0)) == (2, 6, 5)


@pytest.mark.parametrize("count", range(1, 40))
def test_quorums_share_an_honest_member_and_need_no_liar(count):
    for faulty in range(get_faulty_max(count, None) + 1):
        quorum = get_quorum(count, faulty)
        assert 2 * quorum - count > faulty
        assert quorum <= count - faulty


@pytest.mark.parametrize(
    ("genesis", "complaint"),
    [
        (with_first_member(signing_key=(1).to_bytes(32, "little")), "forge"),
        (with_first_member(signing_key=bytes.fromhex(ORDER_8_POINT)), "forge"),
        (with_first_member(signing_key=(1 + 2**255).to_bytes(32, "little")), "forge"),
        (with_first_member(link_key=bytes(32)), "forge"),
        (with_first_member(link_key=GENESIS.members[1].link_key), "share a key"),
        (with_first_member(name="miner-1"), "two members are called miner-1"),
        (with_first_member(stake=599), "stake of 600"),
        (replace(GENESIS, byzantine=3), "at least 10 members"),
        (replace(GENESIS, format=3), "upgrade"),
        (replace(GENESIS, parameters=bytes(7)), "whole float32"),
        (replace(GENESIS, parameters=struct.pack("<2f", 0, float("inf"))), "not finite"),
        (replace(GENESIS, members=GENESIS.members[::-1]), "name order"),
        (make_genesis(workers=0), "needs a worker"),
    ],
)
def test_unsound_genesis_is_refused(genesis, complaint):
    check_genesis(GENESIS)
    with pytest.raises(RuleError, match=complaint):
        check_genesis(genesis)


def test_a_signature_holds_for_one_signer_on_one_chain():
    chain, other = blocks.start(), blocks.start(seed=1)
    signed = blocks.update(chain, "worker-0").signed
    assert authenticate(chain, signed, Update).signer == "worker-0"
    for where, claimed in [(other, "worker-0"), (chain, "worker-1"), (chain, "stranger")]:
        with pytest.raises(SignatureError):
            authenticate(where, replace(signed, signer=claimed), Update)


def test_the_least_that_a_genesis_needs():
    check_genesis(with_first_member(stake=600))
    check_genesis(with_first_member(role="observer", stake=0))
    check_genesis(make_genesis(workers=1, miners=0))
