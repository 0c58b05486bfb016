"""From genesis to a snapshot by seals alone, on a chain whose first members have all left."""

import pytest
from msgspec.structs import replace

from bqfl.ledger.codec import BlobId
from bqfl.ledger.errors import RuleError
from bqfl.ledger.proofs import MemberHistory
from bqfl.ledger.records import Approval, Header, Seal
from bqfl.ledger.signing import read
from bqfl.node.sim.toy import get_member
from tests.support import blocks

START = blocks.start(workers=3, miners=1)


def extend(chain, change=None):
    transactions = blocks.approve(chain, change) if change else blocks.NO_TRANSACTIONS
    block, after = blocks.execute(chain, None, transactions)
    return after, blocks.certify(chain, block).seal


def replace_everyone():
    chain, changes = START, []
    for epoch, old in enumerate(START.members):
        chain, _ = extend(chain)
        chain, seal = extend(chain, Approval(epoch, get_member(f"new-{epoch}", "worker"), old))
        changes.append(seal)
    return changes, *extend(chain)


CHANGES, CHAIN, HEAD = replace_everyone()
SNAPSHOT = CHAIN.state.to_snapshot()


def test_a_snapshot_is_proved_by_the_changes_and_one_seal():
    history = MemberHistory(START.genesis, CHANGES)
    assert CHAIN.members.keys().isdisjoint(START.members)
    assert history.open_snapshot(HEAD, SNAPSHOT) == CHAIN.state
    assert [min(history.get_voters(h).members) for h in (2, 3)] == ["miner-0", "new-0"]


@pytest.mark.parametrize("left_out", range(4))
def test_a_change_cannot_be_left_out(left_out):
    with pytest.raises(RuleError):
        history = MemberHistory(START.genesis, CHANGES[:left_out] + CHANGES[left_out + 1 :])
        history.open_snapshot(HEAD, SNAPSHOT)


def test_signers_who_are_a_quorum_only_of_the_members_before_a_hidden_change_prove_nothing():
    grown, _ = extend(START, Approval(0, get_member("zed", "worker")))
    chain, seal = extend(grown)
    assert (START.quorum, grown.quorum) == (3, 4)
    with pytest.raises(RuleError, match="left out"):
        thin = replace(seal, precommits=seal.precommits[:3])
        MemberHistory(START.genesis).open_snapshot(thin, chain.state.to_snapshot())


def test_another_state_is_refused_with_the_true_seal_or_a_forged_one():
    history, forged = MemberHistory(START.genesis, CHANGES), replace(CHAIN.state, round=99)
    with pytest.raises(RuleError, match="not the one in the header"):
        history.open_snapshot(HEAD, forged.to_snapshot())
    header = replace(read(HEAD.header, Header), state=BlobId.of(forged.to_snapshot()))
    seal = Seal(blocks.signer(CHAIN, "new-0").sign(header).signed, HEAD.precommits)
    with pytest.raises(RuleError, match="not a precommit for the block"):
        history.open_snapshot(seal, forged.to_snapshot())


def test_a_change_needs_a_quorums_seal():
    with pytest.raises(RuleError, match="a quorum is 3"):
        MemberHistory(START.genesis, [replace(CHANGES[0], precommits=CHANGES[0].precommits[1:])])


def test_a_change_that_we_replayed_overrules_one_that_we_were_shown():
    history = MemberHistory(START.genesis, CHANGES)
    history.on_commit(CHANGES[0])
    assert history.changes == CHANGES
    chain, seal = extend(START, Approval(0, get_member("zed", "worker")))
    history.on_commit(seal)
    assert (history.changes, history.latest.members.keys()) == ([seal], chain.members.keys())
