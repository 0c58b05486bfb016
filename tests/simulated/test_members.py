"""Members join, leave, replace their keys and lose their stores."""

from msgspec.structs import replace

from bqfl.ledger.records import Approval, Header, Vote
from bqfl.ledger.signing import read
from bqfl.node.core.events import Received
from bqfl.node.core.wire import Gossip
from bqfl.node.sim.toy import ToyLearner, get_identity, get_member
from tests.support.stories import (
    advance,
    approve,
    drop,
    get_headers,
    get_stored_votes,
    get_warnings,
    running,
)

NEWCOMER = get_member("worker-7", "worker")


def get_last_workers(world):
    return {outcome.worker for outcome in get_headers(world)[-1].outcomes}


def test_a_newcomer_needs_a_quorum_then_syncs_from_genesis_and_trains():
    world = running()
    world.add("worker-7", get_identity("worker-7"), ToyLearner("worker-7"))
    world.start("worker-7")
    approve(world, Approval(0, NEWCOMER), list(world.processes)[:5])
    world.run_for(3)
    assert (world.chain.state.epoch, world.processes["worker-7"].height) == (0, 0)
    approve(world, Approval(0, NEWCOMER), list(world.processes)[:6])
    advance(world, 20)
    assert "worker-7" in get_last_workers(world)
    assert (world.chain.state.epoch, world.chain.quorum) == (1, 7)


def test_a_stolen_key_is_replaced_under_the_same_name():
    world, keys = running(), get_identity("fresh")
    successor = replace(
        world.chain.members["worker-6"], signing_key=keys.signing_key, link_key=keys.link_key
    )
    world.kill("worker-6")
    approve(world, Approval(0, successor, "worker-6"), list(world.processes)[:6])
    assert world.run_until(lambda: world.chain.state.epoch == 1, 10)
    world.checker.on_wipe("worker-6")
    world.add("worker-6", keys, ToyLearner("worker-6"))
    world.start("worker-6")
    advance(world, 20)
    assert "worker-6" in get_last_workers(world)
    # The old keys may have spent a privacy budget in every block up to the change.
    core = world.processes["worker-6"].core
    change = read(core.context.member_history.changes[0].header, Header)
    assert core.worker.releases == change.height
    assert world.processes["worker-5"].core.worker.releases == 0


def test_members_can_change_after_the_last_round():
    world = running(rounds=3)
    approve(world, Approval(0, None, "worker-6"), list(world.processes)[:6])
    world.run_for(30)
    assert (world.chain.state.height, len(world.chain.members)) == (4, 8)


def test_a_rebuilt_node_is_silent_where_it_may_have_signed_and_then_works_again():
    world = running()
    drop(world, "precommit")
    assert world.run_until(lambda: get_stored_votes(world, "worker-0", "precommit"), 5)
    world.wipe("worker-0")
    world.start("worker-0")
    world.run_for(20)
    saved = world.processes["worker-0"].disk.saved
    assert (saved.state.height, saved.journal, saved.silent_through) == (3, (), 5)
    world.filters.clear()
    advance(world, 6)
    assert "worker-0" in get_last_workers(world)


def test_a_rebuilt_node_that_hears_only_laggards_stays_silent():
    world = running()
    laggards = ["worker-1", "worker-2", "worker-3"]
    world.partition(laggards)
    world.run_for(20)
    world.filters.clear()
    world.partition(["worker-0", *laggards])
    world.wipe("worker-0")
    world.start("worker-0")
    world.run_for(20)
    assert world.processes["worker-0"].disk.saved.silent_through is None


def test_a_thiefs_vote_from_the_far_future_does_not_hide_its_successors_restore():
    world, name, keys = running(workers=4, miners=1), "worker-3", get_identity("fresh")
    vote = world.processes[name].signer.sign(Vote(2**40, 0, "prevote", None)).signed
    for other in world.processes.keys() - {name}:
        world.processes[other].inbox.append(Received(name, Gossip(vote)))
    world.kill(name)
    successor = replace(
        world.chain.members[name], signing_key=keys.signing_key, link_key=keys.link_key
    )
    approve(world, Approval(0, successor, name), list(world.processes)[:5])
    assert world.run_until(lambda: world.chain.state.epoch == 1, 10)
    world.checker.on_wipe(name)
    world.add(name, keys, ToyLearner(name))
    backup = world.processes[name].take_image()
    world.start(name)
    assert world.run_until(
        lambda: name in get_last_workers(world) and world.processes[name].may_sign, 30
    )
    advance(world, 3)
    world.restore(name, backup)
    world.start(name)
    world.run_for(0.5)
    assert get_warnings(world, name, "gone back in time")
