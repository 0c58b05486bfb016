import pytest

from ledger.blocks import Business
from ledger.errors import RuleError
from ledger.records import Approval
from node.sim.toy import get_member
from tests.support import blocks

CHAIN = blocks.start()
NEWCOMER = get_member("worker-7", "worker")


def approve(chain, change, count):
    return [blocks.signer(chain, name).sign(change) for name in list(chain.members)[:count]]


def test_the_quorum_follows_from_the_next_height():
    grown = blocks.execute(CHAIN, business=Business(approve(CHAIN, Approval(0, NEWCOMER), 6))).chain
    assert (len(grown.members), grown.faulty_max, grown.quorum) == (10, 3, 7)
    shrunk = blocks.execute(
        grown, business=Business(approve(grown, Approval(1, None, "miner-0"), 7))
    ).chain
    assert "miner-0" not in shrunk.election.proposers
    assert shrunk.quorum == 6


def test_approvals_cannot_be_replayed():
    approvals = approve(CHAIN, Approval(0, None, "worker-6"), 6)
    after = blocks.execute(CHAIN, business=Business(approvals)).chain
    with pytest.raises(RuleError, match="another set of members"):
        blocks.execute(after, business=Business(approvals))


@pytest.mark.parametrize(
    ("approvals", "complaint"),
    [
        (approve(CHAIN, Approval(0, NEWCOMER), 5), "takes 6 approvals"),
        (approve(CHAIN, Approval(0, NEWCOMER), 3) * 2, "takes 6 approvals"),
        (
            approve(CHAIN, Approval(0, NEWCOMER), 5) + approve(CHAIN, Approval(0), 6)[5:],
            "one change",
        ),
        (approve(CHAIN, Approval(0, None, "nobody"), 6), "not a member"),
        (approve(CHAIN, Approval(0, CHAIN.members["worker-0"]), 6), "two members are called"),
    ],
)
def test_unlawful_changes(approvals, complaint):
    with pytest.raises(RuleError, match=complaint):
        blocks.execute(CHAIN, business=Business(approvals))
