import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from bqfl.ledger.blocks import Transactions
from bqfl.ledger.errors import RuleError
from bqfl.ledger.records import Evidence, Header, Transfer, Vote
from bqfl.ledger.signing import read
from bqfl.ledger.transactions.stake import check_transfer
from tests.support import blocks

CHAIN = blocks.start(workers=3, miners=1)
NAMES = list(CHAIN.members)
VOTE = Vote(1, 0, "prevote", None)


def transfer(chain, sender, to, amount, sequence=None):
    sequence = chain.state.transfers_made.get(sender, 0) if sequence is None else sequence
    return blocks.signer(chain, sender).sign(Transfer(sequence, to, amount))


def accuse(chain, name, first=VOTE, **changes):
    second = replace(first, **(changes or {"block": bytes(32)}))
    return Evidence(*(blocks.signer(chain, name).sign(vote).signed for vote in (first, second)))


def get_supply(chain):
    return sum(member.stake for member in chain.members.values())


members = st.sampled_from(NAMES)
percents = st.sampled_from([1, 50, 100])
steps = st.tuples(
    st.dictionaries(members, st.tuples(members, percents)), st.sets(members), st.none() | members
)


@given(st.lists(steps, max_size=6))
def test_the_whole_supply_is_accounted_for(story):
    chain, pay = CHAIN, CHAIN.genesis.task.pay
    for payments, refused, offender in story:
        amounts = {
            name: chain.members[name].stake * percent // 100
            for name, (_, percent) in payments.items()
        }
        transfers = [
            transfer(chain, n, to, amounts[n])
            for n, (to, _) in sorted(payments.items())
            if n != to and amounts[n]
        ]
        evidence = offender and accuse(chain, offender, replace(VOTE, height=chain.next_height))
        executed = blocks.execute(
            chain,
            transactions=Transactions((), transfers, evidence),
            score=lambda _, worker, refused=refused: -900 if worker in refused else 900,
        )
        rewards = dict(read(executed.block.header, Header).rewards)
        assert get_supply(executed.chain) == get_supply(chain) + sum(rewards.values())
        assert sum(rewards.values()) <= pay.block + 3 * (pay.update + pay.verdict)
        for name, member in executed.chain.members.items():
            flows = [
                t.record.amount * ((t.record.to == name) - (t.signer == name)) for t in transfers
            ]
            assert (
                member.stake == chain.members[name].stake + sum(flows) + rewards.get(name, 0) >= 0
            )
        chain = executed.chain


def test_no_replay_and_no_overdraft():
    first = transfer(CHAIN, "miner-0", "worker-0", 9000)
    chain = blocks.execute(CHAIN, transactions=Transactions(transfers=[first])).chain
    for transfers, complaint in [
        ([first], "out of sequence"),
        ([transfer(chain, "miner-0", "worker-0", 9000)], "cannot send 9000"),
        ([transfer(chain, "miner-0", name, 900) for name in NAMES[1:3]], "one a member"),
        ([transfer(chain, "miner-0", "nobody", 1)], "not another member"),
        ([transfer(chain, "miner-0", "worker-0", 0)], "cannot send 0"),
    ]:
        with pytest.raises(RuleError, match=complaint):
            blocks.execute(chain, transactions=Transactions(transfers=transfers))


def test_signing_twice_costs_half_the_stake_once():
    transactions = Transactions(evidence=accuse(CHAIN, "worker-1"))
    chain = blocks.execute(CHAIN, [], transactions).chain
    assert chain.members["worker-1"].stake == 5000
    with pytest.raises(RuleError, match="cannot be punished"):
        blocks.execute(chain, [], transactions)


@pytest.mark.parametrize(
    "evidence",
    [
        accuse(CHAIN, "worker-1", round=0),
        accuse(CHAIN, "worker-1", round=1),
        accuse(CHAIN, "worker-1", step="precommit"),
        Evidence(accuse(CHAIN, "worker-1").first, accuse(CHAIN, "worker-2").second),
        Evidence(
            accuse(CHAIN, "worker-1").first,
            replace(accuse(CHAIN, "worker-2").second, signer="worker-1"),
        ),
        accuse(blocks.start(seed=1), "worker-1"),
        accuse(CHAIN, "worker-1", replace(VOTE, height=2)),
    ],
    ids=[
        "same vote",
        "two rounds",
        "two steps",
        "two members",
        "forged",
        "another chain",
        "future",
    ],
)
def test_what_is_no_evidence(evidence):
    with pytest.raises(RuleError):
        blocks.execute(CHAIN, transactions=Transactions(evidence=evidence))


def test_transfers_are_numbered_from_zero():
    chain = CHAIN
    for sequence in range(3):
        transactions = Transactions(transfers=[transfer(chain, "miner-0", "worker-0", 1, sequence)])
        chain = blocks.execute(chain, [], transactions).chain
    assert chain.members["worker-0"].stake == 10_003


def test_a_stranger_has_nothing_to_send():
    with pytest.raises(RuleError, match="not a member with stake"):
        check_transfer(CHAIN, "stranger", Transfer(0, "worker-0", 1))


def test_the_same_blocks_pay_is_slashed_too():
    unpunished = blocks.execute(CHAIN).chain.members["worker-1"].stake
    chain = blocks.execute(
        CHAIN, transactions=Transactions(evidence=accuse(CHAIN, "worker-1"))
    ).chain
    assert 5000 < chain.members["worker-1"].stake == unpunished / 2
