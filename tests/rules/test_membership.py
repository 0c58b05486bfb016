import pytest
from msgspec.structs import replace

from bqfl.ledger.blocks import Transactions
from bqfl.ledger.errors import RuleError
from bqfl.ledger.records import Approval
from bqfl.ledger.transactions.membership import get_members_after
from bqfl.node.sim.toy import get_member
from tests.support import blocks

CHAIN = blocks.start()
NEWCOMER = get_member("worker-7", "worker")


def approve(chain, change, count):
    return [blocks.signer(chain, name).sign(change) for name in list(chain.members)[:count]]


def test_the_quorum_follows_from_the_next_height():
    grown = blocks.execute(
        CHAIN, transactions=Transactions(approve(CHAIN, Approval(0, NEWCOMER), 6))
    ).chain
    assert (len(grown.members), grown.faulty_max, grown.quorum) == (10, 3, 7)
    shrunk = blocks.execute(
        grown, transactions=Transactions(approve(grown, Approval(1, None, "miner-0"), 7))
    ).chain
    assert "miner-0" not in shrunk.election.proposers
    assert shrunk.quorum == 6


def test_approvals_cannot_be_replayed():
    approvals = approve(CHAIN, Approval(0, None, "worker-6"), 6)
    after = blocks.execute(CHAIN, transactions=Transactions(approvals)).chain
    with pytest.raises(RuleError, match="out of date"):
        blocks.execute(after, transactions=Transactions(approvals))


@pytest.mark.parametrize(
    ("approvals", "complaint"),
    [
        (approve(CHAIN, Approval(0, NEWCOMER), 5), "takes 6 approvals"),
        (approve(CHAIN, Approval(0, NEWCOMER), 3) * 2, "takes 6 approvals"),
        (
            approve(CHAIN, Approval(0, NEWCOMER), 5) + approve(CHAIN, Approval(0), 6)[5:],
            "one change",
        ),
        (approve(CHAIN, Approval(0, NEWCOMER), 6) * 2, "one a member"),
        (approve(CHAIN, Approval(0), 6), "changes nothing"),
        (approve(CHAIN, Approval(0, replace(NEWCOMER, stake=599)), 6), "stake of 600"),
        (approve(CHAIN, Approval(0, None, "nobody"), 6), "not a member"),
        (approve(CHAIN, Approval(0, CHAIN.members["worker-0"]), 6), "two members are called"),
    ],
)
def test_unlawful_changes(approvals, complaint):
    with pytest.raises(RuleError, match=complaint):
        blocks.execute(CHAIN, transactions=Transactions(approvals))


def test_an_observer_is_admitted_without_a_vote():
    approvals = approve(CHAIN, Approval(0, get_member("observer", "observer")), 6)
    after = blocks.execute(CHAIN, transactions=Transactions(approvals)).chain
    assert after.admitted.keys() - after.members.keys() == {"observer"}


@pytest.mark.parametrize(("first", "most"), [(9, 32), (17, 34)])
def test_a_chain_grows_to_32_members_or_twice_its_first_size(first, most):
    chain = blocks.start(workers=first, miners=0)
    members = chain.state.members
    changes = [Approval(0, get_member(f"miner-{n}", "miner")) for n in range(most - first + 1)]
    for change in changes[:-1]:
        members = get_members_after(chain, members, change)
    with pytest.raises(RuleError, match=f"at most {most} members"):
        get_members_after(chain, members, changes[-1])
