"""A task whose step is a program with a state of its own, on the real core."""

import numpy as np
from msgspec.structs import replace

from bqfl.ledger.aggregation.tracing import trace
from bqfl.ledger.codec import BlobId, unpack_vector
from bqfl.ledger.records import Approval
from bqfl.node.core.events import LearnerLacks
from bqfl.node.core.waiting import LACKING, STEP_FAILED
from bqfl.node.sim.toy import ToyLearner, make_genesis, make_plan
from bqfl.node.sim.world import World
from tests.support.stories import advance, approve, finish


def start(fails_in_round=-1, rounds=12):
    """Each parameter moves by the number of rounds so far, which the state counts."""

    def step(given, state):
        count = state["count"] = state["count"] + 1
        direction = np.sign(np.median(given["values"], axis=0))
        return given["parameters"] - count * direction / (given["round"] != fails_in_round)

    genesis = make_genesis(workers=4, miners=1, rounds=rounds)
    task = replace(genesis.task, aggregation=trace(step, 4, 4, 2))
    world = World.of_toys(replace(genesis, task=task))
    world.start()
    return world


def test_the_state_survives_a_crash_and_reaches_a_newcomer_in_a_snapshot():
    world = start()
    for process in world.processes.values():
        process.disk.keep_blocks = 2
    advance(world, 3)
    world.kill()
    world.start()
    advance(world, 2)
    world.wipe("worker-0")
    world.start("worker-0")
    finish(world, task=1)
    rebuilt = world.processes["worker-0"]
    assert rebuilt.disk.snapshot_seal and rebuilt.core.chain.state == world.chain.state
    assert np.abs(unpack_vector(world.chain.state.parameters)).tolist() == [78] * 4


def test_a_step_that_is_not_finite_pauses_the_task_by_name_and_another_can_follow():
    world = start(fails_in_round=2)
    advance(world, 6)
    state = world.chain.state
    assert (state.round, state.attempt) == (2, 4)
    assert np.abs(unpack_vector(state.parameters)).tolist() == [3] * 4
    assert world.processes["miner-0"].core.explain_wait().reason == STEP_FAILED
    plan = make_plan(make_genesis(), rounds=3)
    approve(world, Approval(0, task=BlobId.of(plan)), plan=plan)
    finish(world, task=2)
    assert not world.chain.state.has_step_failed and "count" not in world.chain.state.step_state


class Failing(ToyLearner):
    def train(self, job):
        """As a real node does, it answers a job that fails with what it lacks."""
        return LearnerLacks(1, "a method that works")


def test_workers_whose_method_failed_work_again_once_it_is_reloaded():
    world = start()
    advance(world, 2)
    workers = [world.processes[name] for name in world.chain.workers]
    for process in workers:
        process.learner = Failing(process.name)
    assert not world.run_until(lambda: world.chain.is_finished, 30)
    assert world.processes["miner-0"].core.explain_wait().reason == LACKING
    for process in workers:
        process.learner, process.loaded_task = ToyLearner(process.name), 0
    finish(world, task=1)
