"""Liars that act together, on a perfect network."""

import pytest

from bqfl.ledger.records import Approval, Evidence, Transfer, Vote
from bqfl.node.core.events import OperatorRequests, Received
from bqfl.node.core.wire import Backlog, Status
from bqfl.node.sim.collusion import Conspiracy, Filibuster, Gaslight, SplitVotes, Stonewall
from tests.support.stories import advance, get_headers, running


def conspire(tactics, workers=7, miners=2):
    world = running(workers=workers, miners=miners)
    Conspiracy(world, [f"miner-{index}" for index in range(miners)], tactics)
    return world


@pytest.mark.parametrize(("workers", "miners"), [(3, 1), (7, 2)])
def test_split_votes_cost_a_few_rounds_and_no_memory(workers, miners):
    world = conspire([SplitVotes], workers, miners)
    assert advance(world, 5) < 40
    core = world.processes["worker-0"].core
    assert len(core.height.held.digests) < 10 * (workers + miners)


def test_the_only_miner_cannot_keep_its_own_removal_out():
    world = conspire([Stonewall], workers=7, miners=1)
    for name in world.honest:
        world.order(name, OperatorRequests(approval=Approval(0, remove="miner-0")))
    advance(world, 3)
    assert "miner-0" not in world.chain.members


def test_a_transfer_that_only_one_member_was_told_of_gets_in():
    world, sender = conspire([Stonewall]), "worker-0"
    transfer = world.processes[sender].signer.sign(Transfer(0, "worker-1", 5)).signed
    world.processes["worker-1"].inbox.append(
        Received(sender, Status(3, True, True, transfer=transfer))
    )
    advance(world, 4)
    assert world.chain.state.transfers_made == {sender: 1}


def offend(world, name, height):
    signer = world.processes[name].signer
    return Evidence(*(signer.sign(Vote(height, 9, "prevote", b)).signed for b in (None, bytes(32))))


def test_miners_cannot_shield_each_other_from_evidence():
    world = conspire([Stonewall])
    status = Status(3, True, True, backlog=Backlog(evidence=offend(world, "miner-1", 3)))
    world.processes["worker-1"].inbox.append(Received("worker-0", status))
    advance(world, 4)
    assert world.chain.state.slashed_for == {"miner-1": 3}


def test_an_accomplice_that_keeps_offending_cannot_crowd_out_the_evidence():
    world = running(workers=7, miners=1)
    world.checker.liars |= {"miner-0", "worker-6"}
    pool = world.processes["miner-0"].core.pool
    ready = pool.get_ready
    height = lambda: world.processes["miner-0"].core.chain.next_height  # noqa: E731
    pool.get_ready = lambda: ready()._replace(evidence=offend(world, "worker-6", height()))
    status = Status(3, True, True, backlog=Backlog(evidence=offend(world, "miner-0", 3)))
    world.processes["worker-1"].inbox.append(Received("worker-0", status))
    advance(world, 8)
    assert world.chain.state.slashed_for.keys() == {"miner-0", "worker-6"}


def test_endless_transfers_and_withheld_updates_do_not_stop_training():
    world = running()
    Conspiracy(world, ["worker-0", "worker-1"], [Filibuster])
    assert world.run_until(lambda: world.chain.state.round >= 10, 30)
    assert all(header.transfers for header in get_headers(world)[-3:])


def test_liars_cannot_raise_a_false_alarm_of_a_fork():
    world = conspire([Gaslight])
    world.run_for(3)
    cores = [world.processes[name].core for name in world.honest]
    assert all(
        core.context.dropped["bad signature"] + core.context.dropped["against the rules"]
        for core in cores
    )
    assert not any(core.peers.forks for core in cores)
