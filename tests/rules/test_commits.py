"""Blocks and records that are well signed, and still break a rule."""

import math

import pytest
from msgspec.structs import replace

from bqfl.ledger.blocks import Contents, apply_commit, mine
from bqfl.ledger.errors import RuleError
from bqfl.ledger.records import Header, UpdateScore, Vote
from bqfl.ledger.signing import read
from bqfl.ledger.validation import check_update
from tests.support import blocks

CHAIN = blocks.start()
BLOCK = blocks.execute(CHAIN).block
HEADER = read(BLOCK.header, Header)
COMMIT = blocks.certify(CHAIN, BLOCK)
OTHER = bytes(32)
VERDICT = blocks.verdicts(CHAIN, [])[0]


def assert_refused(commit, complaint):
    with pytest.raises(RuleError, match=complaint):
        apply_commit(CHAIN, commit)


def with_header(miner, header):
    signed = blocks.signer(CHAIN, miner).sign(header).signed
    return blocks.certify(CHAIN, replace(BLOCK, header=signed))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"height": 2}, "gives height 2"),
        ({"parent": OTHER}, "another parent"),
        ({"election": replace(HEADER.election, validators=())}, "election and the rules"),
        ({"outcomes": HEADER.outcomes[1:]}, "outcomes and the rules"),
        ({"rewards": (("miner-0", 10**6),)}, "rewards and the rules"),
        ({"rounds_trained": 2}, "rounds trained and the rules"),
        ({"model_hash": OTHER}, "model hash and the rules"),
        ({"mined_in_round": 1}, "did not choose"),
    ],
)
def test_a_quorum_cannot_make_a_false_header_true(changes, complaint):
    assert_refused(with_header(BLOCK.header.signer, replace(HEADER, **changes)), complaint)


def test_proposers_take_turns_and_start_again():
    assert tuple(map(CHAIN.get_proposer, range(18))) == 2 * CHAIN.election.proposers
    assert_refused(with_header(CHAIN.get_proposer(1), HEADER), "did not choose")


def test_the_parameters_must_be_the_aggregate():
    assert_refused(replace(COMMIT, block=replace(BLOCK, parameters=bytes(16))), "not the aggregate")


@pytest.mark.parametrize("places", [[], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 4], [0, 1, 2, 3, 4, 5, 5]])
def test_a_commit_takes_six_members_once_each(places):
    precommits = tuple(COMMIT.precommits[place] for place in places)
    assert_refused(replace(COMMIT, precommits=precommits), "a quorum is 6")


@pytest.mark.parametrize(
    "changes", [{"height": 2}, {"round": 1}, {"step": "prevote"}, {"block": OTHER}, {"block": None}]
)
def test_every_vote_must_be_the_same_precommit(changes):
    *others, last = COMMIT.precommits
    odd = blocks.signer(CHAIN, last.signer).sign(replace(read(last, Vote), **changes)).signed
    assert_refused(replace(COMMIT, precommits=(*others, odd)), f"{last.signer} is not a precommit")


def test_a_lone_member_is_its_own_quorum():
    chain = blocks.start(workers=1, miners=0)
    assert apply_commit(chain, blocks.certify(chain, blocks.execute(chain).block)).state.round == 1


@pytest.mark.parametrize(
    ("signer", "changes", "complaint"),
    [
        (min(CHAIN.members.keys() - CHAIN.election.validators), {}, "not an elected"),
        (VERDICT.signer, {"height": 2}, "another block"),
        (VERDICT.signer, {"parent": OTHER}, "another block"),
        (
            VERDICT.signer,
            {"marks": (UpdateScore(OTHER, 1, None), UpdateScore(OTHER, 2, None))},
            "too many",
        ),
        (
            VERDICT.signer,
            {"marks": [UpdateScore(bytes([n] * 32), 1, None) for n in range(8)]},
            "too many",
        ),
        *(
            (VERDICT.signer, {"marks": (UpdateScore(OTHER, 1, norm),)}, "impossible norm")
            for norm in (-1.0, math.inf, math.nan)
        ),
    ],
)
def test_unsound_verdicts_are_refused(signer, changes, complaint):
    verdict = blocks.signer(CHAIN, signer).sign(replace(VERDICT.record, **changes))
    with pytest.raises(RuleError, match=complaint):
        mine(CHAIN, blocks.signer(CHAIN, CHAIN.get_proposer(0)), 0, Contents([], [verdict]))


def test_an_updates_loss_must_be_finite():
    record = replace(blocks.update(CHAIN, "worker-0").record, loss=math.nan)
    with pytest.raises(RuleError, match="not finite"):
        check_update(CHAIN, blocks.signer(CHAIN, "worker-0").sign(record))
