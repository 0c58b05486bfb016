"""One federation, many tasks."""

import pytest

from bqfl.ledger.blocks import Contents, Transactions, mine
from bqfl.ledger.codec import BlobId, encode
from bqfl.ledger.records import Approval, Transfer
from bqfl.node.core.agreement import Agreement
from bqfl.node.core.waiting import LACKING
from bqfl.node.sim.toy import ToyLearner
from tests.support.stories import (
    advance,
    approve,
    approve_task,
    drop,
    finish,
    get_headers,
    get_warnings,
    running,
)

WORKERS = [f"worker-{index}" for index in range(7)]


def test_a_chain_under_the_first_rules_moves_on_and_trains_more_rounds():
    world = running(rounds=3, rules=1)
    approve(world, Approval(0, rules=2, rounds=6))
    assert world.run_until(lambda: world.chain.state.round == 6, 10)
    assert [header.state is not None for header in get_headers(world)] == [False] * 3 + [True] * 4


def test_those_who_did_not_approve_a_task_fetch_its_plan_and_work_on_it():
    world = running(rounds=3)
    model = world.chain.state.parameters
    approve_task(world, WORKERS[:6], rounds=4)
    finish(world, 2)
    assert {len(header.outcomes) for header in get_headers(world, after=4)} == {7}
    assert all(p.disk.get_blob(BlobId.of(model)) == model for p in world.processes.values())


def test_a_plan_outlives_its_approvers_requests_and_restarts():
    world = running(rounds=3)
    drop(world, "blob")
    drop(world, "proposal")
    approve_task(world, WORKERS[:6], rounds=2)
    world.run_for(1)
    approve(world, None)
    world.kill(*WORKERS[:5])
    world.start()
    world.filters.clear()
    finish(world, 2)


def test_a_task_waits_for_a_slow_learner_so_timing_does_not_change_its_model():
    hashes = set()
    for loading_s in (0, 20):
        world = running(rounds=3)
        world.processes["worker-3"].trains_until = world.now + loading_s
        approve_task(world, rounds=3)
        finish(world, 2)
        hashes.add(world.chain.model_hash)
    assert len(hashes) == 1


def test_a_result_of_the_task_before_is_not_sent_in_the_next():
    world = running(rounds=3)
    world.processes["worker-0"].training_s = 30
    approve_task(world, size=4)
    assert world.run_until(lambda: world.processes["worker-0"].core.worker._running, 10)
    for process in world.processes.values():
        process.training_s = 30
    approve_task(world, rounds=1)  # so both tasks are at round 0, with models of two sizes
    finish(world, 3, limit_s=300)
    assert len(get_headers(world)[-1].outcomes) == 7


def test_a_member_that_lacks_the_data_says_so_and_still_votes():
    world = running(rounds=3)
    world.processes["worker-0"].lacks[2] = "its samples"
    approve_task(world, rounds=5)
    assert world.run_until(lambda: world.chain.state.round == 1, 3)
    world.kill(*WORKERS[4:])  # which leaves a bare quorum
    finish(world, 2)
    assert world.processes["miner-0"].core.peers.get_lack("worker-0") == "its samples"


def test_a_task_that_nobody_can_work_on_is_explained_and_can_be_replaced():
    world = running(rounds=3)
    for process in world.processes.values():
        process.lacks[2] = "the code"
    approve_task(world)
    world.run_for(20)
    waiting = world.processes["miner-0"].core.explain_wait()
    assert (waiting.reason, waiting.names) == (LACKING, tuple(WORKERS))
    approve_task(world, rounds=2)
    finish(world, 3)


def test_a_change_that_the_chain_would_refuse_is_not_signed():
    world = running(rounds=3)
    approve(world, Approval(0, task=BlobId.of(b"not here")))
    world.run_for(2)
    assert get_warnings(world, "worker-0", "not approving") and world.chain.state.height == 3


def test_each_task_counts_its_own_releases():
    world = running(rounds=3, workers=3, miners=1)
    for name, process in world.processes.items():
        process.learner = ToyLearner(name, releases_max=4)
    for task in (2, 3):
        approve_task(world, rounds=4)
        finish(world, task)
    world.kill()
    world.start()
    approve(world, Approval(2, rounds=9))
    world.run_for(30)
    assert (world.chain.task.rounds, world.chain.state.round) == (9, 4)


def check_sizes(world):
    def check(sender, receiver, message):
        core = world.processes[receiver].core
        assert not core or len(encode(message)) <= core.context.message_bytes_max

    world.filters.append(check)


def test_a_rebuilt_node_is_not_reminded_of_an_update_too_large_for_its_task():
    world, name = running(rounds=3, workers=3, miners=1), "worker-0"
    check_sizes(world)
    drop(world, "verdict")
    approve_task(world, size=500_000)
    assert world.run_until(
        lambda: name in world.processes["miner-0"].core.height.collection.updates, 5
    )
    world.wipe(name)
    world.run_for(0.1)
    world.start()
    assert world.run_until(lambda: world.processes[name].height == 4, 5)


@pytest.mark.parametrize("keep_blocks", [None, 1])
def test_no_node_is_sent_more_than_it_expects_as_models_grow_and_shrink(keep_blocks):
    world, absent = running(rounds=3, workers=4, miners=1), "worker-0"
    check_sizes(world)
    for name in set(world.processes) - {absent}:
        world.processes[name].disk.keep_blocks = keep_blocks
    for task, size in ((2, 1_000_000), (3, 4)):
        world.kill(absent)
        approve_task(world, rounds=1, size=size)
        finish(world, task)
        world.kill()
        world.start()
        finish(world, task)
    world.run_for(2)
    world.wipe(absent)
    world.start()
    finish(world, 3)


@pytest.mark.parametrize(("rules", "share"), [(1, range(55, 61)), (2, range(20, 41))])
def test_a_miner_cannot_buy_elections_with_small_transfers(monkeypatch, rules, share):
    propose = Agreement._propose

    def grind(self, transactions):
        context, contents = self._context, self._collection.get_contents()
        sequence = context.chain.state.transfers_made.get(context.me, 0)
        for amount in range(1, 12) if context.me == "miner-0" else ():
            transactions = Transactions(
                (), [context.signer.sign(Transfer(sequence, "worker-0", amount))]
            )
            after = mine(context.chain, context.signer, 0, Contents(*contents, transactions)).chain
            if after.get_proposer(0) == context.me:
                break
        propose(self, transactions)

    monkeypatch.setattr(Agreement, "_propose", grind)
    world = running(workers=2, miners=2, rules=rules)
    advance(world, 60)
    miners = [commit.block.header.signer for commit in world.processes["worker-0"].disk.commits]
    assert miners[3:63].count("miner-0") in share
