"""Pruned homes, and nodes that start from a snapshot."""

import pytest

from bqfl.ledger.codec import BlobId
from bqfl.ledger.records import Approval
from bqfl.node.core import limits, peers, responder
from bqfl.node.core.events import OperatorRequests, Received
from bqfl.node.core.limits import BATCH_BYTES
from bqfl.node.core.wire import Blocks, FetchBlob
from bqfl.node.sim.collusion import Conspiracy, FalseSnapshots, Tactic
from bqfl.node.sim.toy import ToyLearner, get_identity, get_member
from tests.support.stories import (
    advance,
    approve,
    approve_task,
    drop,
    finish,
    get_warnings,
    restore_all,
    running,
)


def pruned(keep_blocks=2, **shape):
    world = running(**{"workers": 4, "miners": 1} | shape)
    for process in world.processes.values():
        process.disk.keep_blocks = keep_blocks
    advance(world, 5)
    return world


def rebuild(world, name):
    world.wipe(name)
    world.start(name)
    process = world.processes[name]
    assert world.run_until(lambda: process.height, 30)
    return process


def test_a_new_store_skips_a_long_chain_works_and_fetches_the_rest_across_a_crash(monkeypatch):
    monkeypatch.setattr(responder, "SNAPSHOT_BLOCKS_MIN", 20)
    world = pruned(None)
    assert rebuild(world, "worker-0").disk.first_height == 1  # the chain is still short
    advance(world, 40)
    process = rebuild(world, "worker-0")
    assert process.disk.first_height > 40 and not process.disk.blocks
    assert world.run_until(lambda: process.may_sign and 1 in process.disk.blocks, 10)
    assert process.disk.first_height > 40
    world.kill("worker-0")
    world.start()
    assert world.run_until(lambda: process.disk.first_height == 1, 20)
    assert len(process.disk.commits) == process.height


def test_a_home_with_blocks_replays_the_rest_if_any_peer_has_them():
    world = pruned(keep_blocks=5)
    world.processes["worker-3"].disk.keep_blocks = None
    world.processes["worker-0"].disk.keep_blocks = None
    world.kill("worker-0")
    advance(world, 10)
    world.start()
    advance(world, 1)
    assert world.processes["worker-0"].disk.snapshot_seal is None


def test_a_snapshot_is_served_even_if_its_offer_used_up_the_askers_budget(monkeypatch):
    monkeypatch.setattr(peers, "REPLY_BYTES_PER_S", BATCH_BYTES // 2)  # as with a large model
    assert rebuild(pruned(rounds=8), "worker-0").disk.snapshot_seal


def test_a_large_snapshot_or_plan_gets_time_to_arrive_before_another_peer_is_asked(monkeypatch):
    world, name, fetched = pruned(rounds=8), "worker-0", []
    approve_task(world, rounds=3, size=4000)
    finish(world, 2)
    monkeypatch.setattr(limits, "_SLOW_LINK_BYTES_PER_S", 10_000)

    def delay(sender, receiver, message):
        if isinstance(message, FetchBlob):
            fetched.append(message.blob)
            event = Received(sender, message)
            world._post(world.processes[receiver], event, message.blob.size / 10_000)
        return isinstance(message, FetchBlob)

    world.filters.append(delay)
    rebuild(world, name)
    assert len(fetched) == len(set(fetched)) > 1


class Drip(Tactic):
    """Serves one true block for each request, just in time."""

    def distort(self, core, peer, message):
        if not isinstance(message, Blocks):
            return [message]
        late = Blocks(message.commits[:1])
        self.world.after(0.9, lambda: self.world._transmit(core.context.me, peer, late))
        return []


@pytest.mark.parametrize("keep_blocks", [None, 1], ids=["others failed once", "others prune"])
def test_a_liar_cannot_keep_a_laggard_behind_by_serving_it_slowly(keep_blocks):
    world, laggard, liar = running(workers=3, miners=1), "worker-0", "miner-0"
    Conspiracy(world, [liar], [Drip])
    for name in world.honest:
        world.processes[name].disk.keep_blocks = keep_blocks
        world.processes[name].training_s = 0.6
    world.kill(laggard)
    advance(world, 30)
    world.start()
    drop(world, "blocks", senders=world.honest)
    world.run_for(5)
    world.filters.clear()
    process = world.processes[laggard]
    assert world.run_until(lambda: process.height == world.chain.state.height, 40)


def test_a_rebuilt_worker_counts_what_it_may_have_released_in_a_task_that_it_skips_into():
    world, name = pruned(rounds=8), "worker-0"
    drop(world, "proposal")
    approve_task(world, rounds=5)
    process = rebuild(world, name)
    assert world.run_until(lambda: process.disk.saved.silent_through, 10)
    world.kill(name)
    world.filters.clear()
    process.lacks[2] = "its samples"
    finish(world, 2)
    world.start()
    finish(world, 2)
    muted_blocks = process.disk.saved.silent_through - world.chain.state.task_began_at
    assert process.core.worker.releases == muted_blocks == 1


def test_nothing_is_pruned_under_the_first_rules():
    assert pruned(rules=1).processes["worker-0"].disk.first_height == 1


def test_a_snapshot_brings_every_earlier_tasks_plan_and_model():
    world = pruned(rounds=8)
    models = []
    for task in (2, 3):
        models.append(world.chain.state.parameters)
        approve_task(world, rounds=3, size=4 * task)
        finish(world, task)
    disk = rebuild(world, "worker-0").disk
    assert disk.snapshot_seal and disk.saved.state == world.chain.state
    assert world.run_until(lambda: len(disk.blobs) == 4, 5)
    assert [disk.get_blob(BlobId.of(model)) for model in models] == models


def test_liars_snapshots_are_refused():
    world = pruned(workers=7, miners=2)
    Conspiracy(world, ["miner-0", "miner-1"], [FalseSnapshots])
    drop(world, "offer", senders=world.honest)
    world.wipe("worker-0")
    world.start()
    world.run_for(10)
    process = world.processes["worker-0"]
    assert process.height == 0 and process.core.context.dropped["against the rules"]
    assert process.core.context.dropped["surplus"]  # the forged states, which came all the same
    world.filters.clear()
    assert world.run_until(lambda: process.may_sign, 30)


@pytest.mark.parametrize("is_shown_the_changes", [True, False])
def test_a_newcomer_joins_when_no_first_member_is_left(monkeypatch, is_shown_the_changes):
    monkeypatch.setattr(responder, "BATCH_BYTES", 3000)  # so the changes need several offers
    world = pruned(workers=3, miners=1)
    first = list(world.processes)

    def admit(name, leaver=None):
        epoch, voters = world.chain.state.epoch, list(world.chain.members)
        approve(world, Approval(epoch, get_member(name, "worker"), leaver), voters)
        assert world.run_until(lambda: world.chain.state.epoch > epoch, 10)
        shown = world.processes[voters[-1]].disk.saved.changes
        world.add(name, get_identity(name), ToyLearner(name))
        return world.processes[name], shown

    for index, leaver in enumerate(first):
        process, changes = admit(f"new-{index}", leaver)
        world.kill(leaver)
        del world.processes[leaver]
        process.requests = OperatorRequests(changes=changes)
        world.start()
        assert world.run_until(lambda p=process: p.may_sign, 30)
        advance(world, 1)
    process, changes = admit("zed")
    process.requests = OperatorRequests(changes=changes[:2] if is_shown_the_changes else ())
    world.start()
    assert world.run_until(lambda: process.may_sign, 5) == is_shown_the_changes


def test_a_snapshot_that_leaves_the_other_side_of_a_fork_says_so():
    world, stray = pruned(None, workers=3, miners=1), "worker-0"
    others = [name for name in world.processes if name != stray]
    backups = {name: world.processes[name].take_image() for name in others}
    advance(world, 2)
    restore_all(world, backups)
    for name in others:
        world.processes[name].disk.keep_blocks = None if name == "miner-0" else 1
    world.start(*others)
    assert world.run_until(lambda: world.processes["miner-0"].height > 20, 90)
    world.kill("miner-0")  # the only one that could show where they part
    world.start(stray)
    assert world.run_until(lambda: world.processes[stray].height > 20, 10)
    world.start()
    assert world.run_until(lambda: get_warnings(world, stray, "forked at or before height 10"), 10)
