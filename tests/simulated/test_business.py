"""Censorship, evidence, transfers and privacy budgets, through the whole protocol."""

import random

from bqfl.ledger.records import Transfer
from bqfl.node.attacks.liars import Censor, Equivocator
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.waiting import BUDGETS_SPENT
from tests.support.stories import advance, budgeted, get_headers, running


def turn(world, name, kind):
    world.processes[name].liar = kind(random.Random(0))
    world.checker.liars.add(name)


def test_a_censors_blocks_get_no_votes():
    world = running()
    turn(world, "miner-0", Censor)
    advance(world, 15)
    assert {len(header.outcomes) for header in get_headers(world)} == {7}
    assert any(header.mined_in_round == 1 for header in get_headers(world))


def test_an_equivocating_miner_is_slashed():
    world = running()
    turn(world, "miner-0", Equivocator)
    advance(world, 15)
    assert world.chain.state.slashed_for.keys() == {"miner-0"}
    assert world.chain.members["miner-0"].stake < 5100


def test_crashing_is_never_slashed():
    world = running()
    world.network.crashing = 0.05
    world.run_for(20)
    assert world.chain.state.height > 5 and not world.chain.state.slashed_for


def test_a_transfer_happens_once_even_after_the_last_round_and_a_restart():
    world = running(rounds=3)
    before = world.chain.members["worker-1"].stake
    world.order("worker-0", OperatorRequests(transfer=Transfer(0, "worker-1", 700)))
    world.run_for(5)
    world.kill()
    world.start()
    world.run_for(30)
    assert (world.chain.state.height, world.chain.members["worker-1"].stake) == (4, before + 700)


def test_training_stops_when_the_budget_is_spent_and_a_restart_does_not_refill_it():
    world = budgeted(6, workers=3, miners=1)
    advance(world, 3)
    world.kill()
    world.start()
    world.run_for(60)
    assert world.chain.state.round == 6
    assert world.processes["miner-0"].core.explain_wait().reason == BUDGETS_SPENT
    world.wipe("worker-0")
    world.start()
    world.run_for(10)
    assert not world.processes["worker-0"].core.worker.can_train
