"""Stores are lost, backups and snapshots are restored, and chains fork."""

import pytest

from bqfl.ledger.records import Approval
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.waiting import TOO_MANY_MUTED
from bqfl.node.core.wire import Gossip
from tests.support.stories import (
    advance,
    budgeted,
    drop,
    get_stored_votes,
    get_warnings,
    restore_all,
    running,
)

WORKERS = [f"worker-{index}" for index in range(7)]


def test_two_rebuilt_members_do_not_vouch_for_each_other():
    world, pair = running(byzantine=0), ["miner-0", "miner-1"]
    world.kill(*WORKERS[3:])
    advance(world, 10)
    drop(world, "precommit")
    world.run_for(3)
    world.filters.clear()
    world.kill()
    for name in pair:
        world.wipe(name)
    world.start(*WORKERS[3:], *pair)
    world.run_for(20)
    assert [world.processes[name].core.store_guard.muted_through for name in pair] == [None, None]
    world.start()
    advance(world, 5)
    assert all(world.processes[name].may_sign for name in pair)


@pytest.mark.parametrize("with_memory", [False, True], ids=["backup", "snapshot"])
def test_a_member_that_went_back_within_a_height_finds_out_before_it_signs(with_memory):
    world, victim = running(), "worker-0"
    snapshot = world.processes[victim].take_image()
    drop(world, "precommit")
    assert world.run_until(lambda: get_stored_votes(world, victim, "precommit"), 5)
    world.run_for(0.1)
    drop(world, "proposal", receivers=[victim])  # so this time it would vote for no block
    drop(world, "certificate")
    world.restore(victim, snapshot, with_memory)
    world.start()
    world.run_for(30)
    assert get_warnings(world, victim, "gone back in time")
    assert not world.processes[victim].may_sign
    world.filters.clear()
    advance(world, 4)
    assert world.processes[victim].may_sign and not world.chain.state.slashed_for


def test_a_snapshot_sends_nothing_to_a_laggard_before_a_quorum_has_answered():
    world, victim, laggard = running(), "worker-0", "worker-1"
    snapshot = world.processes[victim].take_image()
    cut = world.partition([laggard])
    advance_without(world, laggard, 3)
    world.filters.remove(cut)
    cut = world.partition([victim, laggard])
    world.restore(victim, snapshot, with_memory=True)
    world.run_for(3)
    assert world.processes[victim].disk.saved.journal
    assert not list(world.processes[laggard].core.height.held.get_signed_by(victim))
    world.filters.remove(cut)
    advance(world, 6)
    assert get_warnings(world, victim, "gone back in time")


def advance_without(world, absent, blocks):
    goal = world.chain.state.height + blocks
    others = [process for name, process in world.processes.items() if name != absent]
    assert world.run_until(lambda: all(process.height >= goal for process in others), 60)


def test_peers_remember_across_their_own_restarts():
    world, victim = running(), "worker-0"
    backup = world.processes[victim].take_image()
    advance(world, 3)
    world.kill()
    world.restore(victim, backup)
    world.start()
    world.run_for(1)
    assert get_warnings(world, victim, "gone back in time")


def test_crashes_and_lost_links_mute_nobody():
    world = running()
    world.network.crashing = 0.05
    world.run_for(10)
    assert world.chain.state.height > 5
    assert not any(get_warnings(world, name, "gone back") for name in world.processes)


def test_a_backup_does_not_refill_a_privacy_budget():
    world = budgeted(100, workers=3, miners=2)
    advance(world, 2)
    backup = world.processes["worker-0"].take_image()
    advance(world, 10)
    released = world.processes["worker-0"].core.worker.releases
    world.restore("worker-0", backup)
    world.start()
    assert world.run_until(lambda: world.processes["worker-0"].may_sign, 30)
    assert world.processes["worker-0"].disk.saved.memory.releases >= released >= 12


def test_a_member_rebuilt_on_a_finished_chain_gets_its_vote_back():
    world = running(rounds=3)
    world.wipe("worker-0")
    world.start()
    world.run_for(60)
    assert world.processes["worker-0"].may_sign
    assert (world.chain.state.round, world.chain.state.height) == (3, 5)


def test_a_rebuilt_member_does_not_hold_up_the_start():
    world = running()
    world.kill()
    world.wipe("worker-0")
    world.start()
    assert advance(world, 1) < 3


def test_when_too_many_have_forgotten_all_say_so():
    world = running()
    world.kill()
    for name in WORKERS[:4]:
        world.wipe(name)
    world.start()
    world.run_for(120)
    assert world.chain.state.height == 3
    waits = {process.core.explain_wait() for process in world.processes.values()}
    assert [(wait.reason, wait.names) for wait in waits] == [(TOO_MANY_MUTED, tuple(WORKERS[:4]))]


@pytest.mark.parametrize("changes_members", [False, True])
@pytest.mark.parametrize("blocks_after", [2, 12])
def test_both_sides_of_a_fork_name_its_height(changes_members, blocks_after):
    world, witness = running(workers=4, miners=1), "worker-0"
    if changes_members:
        for name in world.processes:
            world.order(name, OperatorRequests(approval=Approval(0, remove="worker-3")))
        assert world.run_until(lambda: world.chain.state.epoch == 1, 10)
        world.kill("worker-3")
        advance(world, 2)
    restored = [name for name in world.chain.members if name != witness]
    backups = {name: world.processes[name].take_image() for name in restored}
    agreed = world.chain.state.height
    advance(world, 6)
    restore_all(world, backups)
    world.start(*restored)
    assert world.run_until(lambda: world.processes[restored[0]].height >= agreed + blocks_after, 90)
    world.start(witness)
    world.run_for(10)

    assert world.processes[witness].core.peers.forks == dict.fromkeys(restored, agreed + 1)
    assert f"forked at height {agreed + 1}" in world.processes[witness].core.explain_wait().reason
    for name in restored:
        assert world.processes[name].core.peers.forks == {witness: agreed + 1}
        assert len(get_warnings(world, name, f"forked at height {agreed + 1}")) == 1


def test_a_snapshot_taken_while_muted_does_not_trust_the_heights_it_heard_then():
    world, victim = running(workers=4, miners=1), "worker-0"
    world.wipe(victim)
    drop(world, "blocks")
    world.start(victim)
    world.run_for(1)
    snapshot = world.processes[victim].take_image()
    world.filters.clear()
    advance(world, 10)
    assert world.processes[victim].may_sign
    drop(world, "blocks")
    world.restore(victim, snapshot, with_memory=True)
    drop(world, "update")
    world.run_for(2)
    world.filters.clear()
    advance(world, 5)
    assert world.processes[victim].may_sign


def test_a_snapshot_does_not_complete_a_quorum_with_a_vote_that_it_cast_otherwise():
    world, victim, witness = running(workers=3, miners=1), "worker-0", "worker-1"
    snapshot = world.processes[victim].take_image()
    drop(world, "proposal", receivers=[victim])
    drop(world, "certificate")
    drop(world, "precommit", senders=["miner-0"])
    drop(world, "precommit", receivers=["miner-0"])
    drop(world, "precommit", senders=[witness, "worker-2"])
    assert world.run_until(lambda: get_stored_votes(world, victim, "precommit"), 10)
    assert get_stored_votes(world, victim, "precommit")[0].block is None
    world.run_for(0.1)
    world.filters.clear()
    world.filters.append(  # as a liar would, relay all but the victim's own records
        lambda _, to, m: isinstance(m, Gossip) and (to != victim or m.record.signer == victim)
    )
    drop(world, "recalled", receivers=[victim])
    drop(world, "precommit", senders=["miner-0"])
    world.restore(victim, snapshot, with_memory=True)
    world.run_for(3)
    assert world.processes[victim].height == 3
