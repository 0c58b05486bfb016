"""One story for each rule in docs/protocol.md that closes a way to stall, crawl or fork."""

import gc
import weakref

import pytest
from msgspec.structs import replace

from bqfl.ledger.codec import encode, pack_vector, unpack_vector
from bqfl.ledger.records import Evidence, UpdateScore
from bqfl.ledger.state import Chain
from bqfl.node.core.events import OperatorRequests, Received
from bqfl.node.core.jobs import Trained
from bqfl.node.core.limits import Limits
from bqfl.node.core.wire import Gossip, Status
from bqfl.node.sim.toy import ToyLearner, make_genesis
from bqfl.node.sim.world import World, get_kind
from tests.support.stories import (
    advance,
    drop,
    get_headers,
    get_stored_votes,
    get_warnings,
    running,
)

WORKERS = [f"worker-{index}" for index in range(7)]


def test_a_restarted_node_does_not_sign_twice():
    world = running()
    drop(world, "proposal", receivers=["worker-0"])
    drop(world, "certificate")
    drop(world, "precommit")
    assert world.run_until(lambda: get_stored_votes(world, "worker-0", "prevote"), 10)
    world.kill("worker-0")
    world.filters.pop(0)
    drop(world, "prevote", receivers=["worker-0"])  # or peers would remind it of its own vote
    world.start("worker-0")
    world.run_for(5)  # it now gets the proposal, and the checker would raise on a second prevote
    assert [vote.block for vote in get_stored_votes(world, "worker-0", "prevote")] == [None]


def test_a_locked_block_survives_the_death_of_every_node():
    world, locked, blind = running(), WORKERS[:4], WORKERS[4:6]
    drop(world, "proposal", receivers=blind)
    drop(world, "prevote", receivers=set(world.processes) - set(locked))
    drop(world, "precommit")
    world.run_for(10)
    (block,) = {get_stored_votes(world, name, "precommit")[0].block for name in locked}
    world.kill()
    world.filters.clear()
    world.start(*locked, *blind)  # neither its miner nor the author of one of its updates
    advance(world, 1)
    assert world.checker.chains[4].state.head == block
    assert len(get_headers(world)[3].outcomes) == 7


@pytest.mark.parametrize("kind", ["update", "verdict", "proposal", "prevote", "precommit"])
def test_a_lost_message_is_sent_again_when_every_vote_is_needed(kind):
    world = running()
    world.kill(*WORKERS[4:])
    drop(world, kind)
    world.run_for(0.3)
    assert world.chain.state.height == 3
    world.filters.clear()
    assert advance(world, 1) < 1.5


def test_records_are_relayed_round_a_broken_link():
    world = running()
    world.kill(*WORKERS[4:])
    world.filters.append(lambda sender, receiver, _: (sender, receiver) == ("worker-0", "worker-1"))
    advance(world, 5)


def test_records_for_the_next_height_are_kept():
    world = running()
    world.filters.append(lambda _, __, message: isinstance(message, Status) and message.holds)
    world.processes["worker-1"].training_s = 0.001
    world.network.delay_s = (0.001, 0.1)  # so its update often overtakes the last precommits
    advance(world, 20)
    assert all(len(header.outcomes) == 7 for header in get_headers(world))
    assert not any(process.warnings for process in world.processes.values())


def test_block_1_waits_for_every_member_unless_the_operator_says_otherwise():
    world = World.of_toys(make_genesis())
    world.start(*WORKERS)
    world.run_for(300)
    assert world.chain.state.height == 0
    assert world.processes["worker-0"].core.explain_wait().names == ("miner-0", "miner-1")
    world.order("worker-0", OperatorRequests(wait_for_all=False))
    advance(world, 1)


def test_finished_nodes_serve_a_straggler_and_make_no_more_blocks():
    world = running(rounds=15)
    world.kill("worker-3")
    world.run_for(60)
    height = world.chain.state.height
    assert world.chain.is_finished
    world.start("worker-3")
    world.run_for(60)
    assert {process.height for process in world.processes.values()} == {height}


def test_slow_training_is_not_a_dead_proposer():
    world = running()
    for process in world.processes.values():
        process.training_s = 200
    advance(world, 3, limit_s=1000)
    assert {(h.mined_in_round, len(h.outcomes)) for h in get_headers(world)} == {(0, 7)}


def test_one_slow_worker_is_told_that_it_is_late():
    world = running()
    world.processes["worker-2"].training_s = 12
    assert world.run_until(lambda: get_warnings(world, "worker-2", "was late"), 30)
    assert world.processes["miner-0"].core.peers.is_present("worker-2")


def test_dead_peers_cost_no_timeouts():
    world = running()
    before = advance(world, 20)
    world.kill("miner-0", "miner-1", "worker-0")
    assert advance(world, 20) < 1.5 * before
    assert {header.mined_in_round for header in get_headers(world)[-15:]} <= {2, 3}


@pytest.mark.parametrize("name", ["worker-0", "miner-0"])
def test_a_frozen_peer_costs_one_pause(name):
    world = running()
    before = advance(world, 40)
    world.freeze(name)
    assert advance(world, 40) < 1.5 * before + 5


@pytest.mark.parametrize(
    ("name", "kind"), [("worker-0", "update"), ("worker-0", "verdict"), ("miner-0", "proposal")]
)
def test_a_silent_member_is_excused_for_twice_as_long_each_time(name, kind):
    world = running(workers=4, miners=2)
    drop(world, kind, senders=[name])
    advance(world, 70)
    lengths = [int(line.split()[-2]) for line in get_warnings(world, "worker-1", f"{name} sent no")]
    assert lengths in ([8, 16, 32], [8, 16, 32, 64])


def test_proposals_stay_small_and_timers_grow_with_the_model():
    world, sizes = running(size=50_000), []
    world.filters.append(
        lambda _, __, m: get_kind(m) == "proposal" and sizes.append(len(encode(m)))
    )
    advance(world, 1)
    assert 0 < max(sizes) < 6000
    small, large = (
        Limits(Chain.start(make_genesis())),
        Limits(Chain.start(make_genesis(size=1_000_000))),
    )
    assert small.get_propose_s(0) < small.get_propose_s(1) < large.get_propose_s(1)


def test_timing_changes_the_chain_but_not_the_model():
    ends = []
    for seed, victim in enumerate([None, "miner-0", "miner-1"]):
        world = running(seed, rounds=12)
        world.network.delay_s = (0.001, 0.1)
        if victim:
            world.kill(victim)
        assert world.run_until(lambda world=world: world.chain.is_finished, 100)
        ends.append(world.chain)
    assert len({chain.state.head for chain in ends}) == 3
    assert len({chain.model_hash for chain in ends}) == 1


def test_a_billion_declared_samples_and_a_nan_do_not_take_over():
    class Boaster(ToyLearner):
        def train(self, job):
            """Downhill on the whole, so it passes, but the first value has the wrong sign."""
            gradient = unpack_vector(super().train(job).values) * [-1, 1, 1, 1]
            return Trained(job.attempt, pack_vector(gradient), (10**9, 0), 1.0)

    class Broken(ToyLearner):
        def train(self, job):
            return Trained(job.attempt, b"\xff" * 16, (5, 5), 1.0)

    world = World.of_toys(make_genesis())
    world.processes["worker-0"].learner = Boaster("worker-0")
    world.processes["worker-1"].learner = Broken("worker-1")
    world.start()
    advance(world, 5)
    assert world.chain.state.round == 5
    assert all(o.worker != "worker-1" for header in get_headers(world) for o in header.outcomes)
    assert {h.outcomes[0].standing for h in get_headers(world)} == {"accepted"}
    assert unpack_vector(world.chain.state.parameters)[0] > 0  # five workers outweigh a triple one
    earned = {name: amount for h in get_headers(world) for name, amount in h.rewards}
    assert earned["worker-0"] <= 4 + 2


def test_no_miner_snowballs():
    world = running(workers=2, miners=2)
    advance(world, 200)
    first_choices = [header.election.proposers[0] for header in get_headers(world)]
    assert 70 < first_choices.count("miner-0") < 130


def test_a_run_of_idle_blocks_backs_off_and_is_reported():
    class Harsh(ToyLearner):
        def score(self, job):
            return UpdateScore(job.digest, -1000, None)

    world = running(workers=3, miners=1)
    for process in world.processes.values():
        process.learner = Harsh(process.name)
    world.run_for(300)
    assert 10 < world.chain.state.idle_blocks < 25
    assert get_warnings(world, "miner-0", "too few accepted updates")


def test_without_a_quorum_the_chain_pauses_says_why_and_resumes():
    world = running()
    world.kill(*WORKERS[:4])
    world.run_for(120)
    assert world.chain.state.height == 3
    waiting = world.processes["miner-0"].core.explain_wait()
    assert (waiting.reason, waiting.names) == ("for a quorum of 6", tuple(WORKERS[:4]))
    world.start("worker-2")
    assert advance(world, 3) < 3


def test_a_vote_after_its_quorum_is_not_checked_but_still_convicts():
    world = running()
    drop(world, "precommit")
    drop(world, "prevote", senders=["worker-1"])
    core, liar = world.processes["worker-0"].core, world.processes["worker-1"].signer
    assert world.run_until(lambda: get_stored_votes(world, "worker-0", "precommit"), 60)
    ours = get_stored_votes(world, "worker-0", "prevote")[0]
    first, second = (liar.sign(replace(ours, block=b)).signed for b in (ours.block, bytes(32)))

    core.step(world.now, [Received("worker-2", Gossip(replace(first, signature=bytes(64))))])
    assert core.context.dropped["bad signature"] == 1  # only its signer may leave one unchecked
    core.step(world.now, [Received("worker-1", Gossip(first))])
    assert first.digest() not in core.height.held and not core.pool.evidence
    core.step(world.now, [Received("worker-1", Gossip(second))])
    assert core.pool.evidence == Evidence(first, second)


def test_a_blocks_records_are_freed_without_the_cycle_collector():
    """It runs by the count of objects, not their size, so a CNN's updates would pile up."""
    world = running()
    height = world.processes["worker-0"].core.height
    parts = [weakref.ref(part) for part in (height, height.collection, height.agreement)]
    del height
    gc.disable()
    try:
        advance(world, 1)
        assert [part() for part in parts] == [None] * 3
    finally:
        gc.enable()
