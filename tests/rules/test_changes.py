"""More rounds, the next task and later rules."""

import pytest
from msgspec.structs import replace

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import BlobId, decode, encode
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Plan
from bqfl.ledger.records import Approval, Header, Transfer
from bqfl.ledger.signing import read
from bqfl.ledger.state import MissingPlan, State
from bqfl.ledger.transactions.changes import PLAN_BYTES_MAX, check_change, read_next_plan
from bqfl.node.sim.toy import make_plan
from tests.support import blocks

CHAIN = blocks.execute(blocks.start(rounds=1)).chain
OLD = blocks.execute(blocks.start(rounds=1, rules=1)).chain
CONTENT = make_plan(CHAIN.genesis, rounds=5)
PLAN, PLAN_ID = decode(CONTENT, Plan), BlobId.of(CONTENT)


def change(chain, plan=None, updates=(), **fields):
    transactions = blocks.approve(chain, Approval(chain.state.epoch, **fields), plan)
    return blocks.execute(chain, updates, transactions)


def test_more_rounds_go_on_with_the_same_optimiser():
    longer = change(CHAIN, rounds=3).chain
    assert CHAIN.is_finished and not longer.is_finished
    assert (longer.state.moments, longer.state.idle_blocks) == (CHAIN.state.moments, 0)
    for _ in range(2):
        longer = blocks.execute(longer).chain
    assert longer.is_finished and (longer.state.round, longer.state.task_number) == (3, 1)


def test_the_next_task_starts_afresh_with_the_same_stakes():
    paid = blocks.signer(CHAIN, "worker-0").sign(Transfer(0, "worker-1", 5))
    before = blocks.execute(CHAIN, (), blocks.NO_TRANSACTIONS._replace(transfers=[paid])).chain
    after = change(before, PLAN, task=PLAN_ID).chain
    state, (ended,) = after.state, after.state.ended_tasks
    assert (state.members, state.transfers_made) == (before.state.members, {"worker-0": 1})
    assert (state.parameters, state.moments, state.round) == (PLAN.parameters, None, 0)
    assert (state.reputations, state.held_classes, after.task.rounds) == ({}, (), 5)
    assert (ended.height, ended.round, ended.model) == (3, 1, BlobId.of(CHAIN.state.parameters))

    with pytest.raises(RuleError, match="wrong shape"):
        blocks.execute(after)
    updates = [blocks.update(after, worker, values=range(8)) for worker in after.workers]
    assert blocks.execute(after, updates).chain.state.round == 1


def test_the_block_that_ends_a_task_holds_that_tasks_last_model():
    chain = blocks.start(rounds=9)
    block, after = change(chain, PLAN, updates=None, task=PLAN_ID)
    assert block.parameters == blocks.execute(chain).block.parameters != chain.state.parameters
    assert after.state.ended_tasks[0].model == BlobId.of(block.parameters)
    assert read(block.header, Header).rounds_trained == 1


@pytest.mark.parametrize("content", [None, CONTENT + b"!"])
def test_a_block_cannot_be_checked_without_the_plan_that_it_starts(content):
    block, after = change(CHAIN, PLAN, task=PLAN_ID)
    commit = blocks.certify(CHAIN, block)
    with pytest.raises(MissingPlan):
        apply_commit(CHAIN, commit, lambda blob: content)
    assert apply_commit(CHAIN, commit, lambda blob: CONTENT) == after


@pytest.mark.parametrize(
    ("chain", "fields", "complaint"),
    [
        (OLD, {"rounds": 2}, "a task is fixed"),
        (OLD, {"task": PLAN_ID}, "a task is fixed"),
        (CHAIN, {"rules": 2}, "has version 2"),
        (CHAIN, {"rules": 3}, "upgrade"),
        (CHAIN, {"rounds": 1}, "has 1 rounds"),
        (CHAIN, {"rounds": 0}, "has 1 rounds"),
        (CHAIN, {"rounds": 2, "task": PLAN_ID}, "both"),
        (CHAIN, {"task": BlobId(bytes(32), PLAN_BYTES_MAX + 1)}, "at most"),
        (CHAIN, {}, "changes nothing"),
    ],
)
def test_unsound_changes_are_refused(chain, fields, complaint):
    with pytest.raises(RuleError, match=complaint):
        check_change(chain, Approval(0, **fields))


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        (replace(PLAN, parameters=b"\xff" * 4), "not finite"),
        (replace(PLAN, task=replace(PLAN.task, pay=replace(PLAN.task.pay, block=7))), "the pay"),
    ],
)
def test_unsound_plans_are_refused(plan, complaint):
    with pytest.raises(RuleError, match=complaint):
        read_next_plan(CHAIN, Approval(0, task=BlobId.of(encode(plan))), lambda _: encode(plan))


def test_headers_commit_to_the_state_from_the_block_that_moves_to_the_new_rules():
    assert read(blocks.execute(OLD, ()).block.header, Header).state is None
    block, after = change(OLD, rules=2, rounds=2)
    snapshot = after.state.to_snapshot()
    assert read(block.header, Header).state == BlobId.of(snapshot)
    assert replace(decode(snapshot, State), head=after.state.head) == after.state
    assert blocks.execute(after).chain.state.round == 2
