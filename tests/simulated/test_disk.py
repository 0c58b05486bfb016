"""The storms vouch for the real store only if the simulator's disk behaves like it."""

from contextlib import ExitStack

import pytest

from bqfl.node.sim import storm
from bqfl.node.sim.twists import fall_behind
from bqfl.node.sim.world import World
from bqfl.node.storage.store import Store


def compare(store, disk, genesis):
    saved, first = store.load(genesis), disk.first_height
    store.check(saved)
    assert saved == disk.saved and saved.state.to_snapshot() == disk.saved.state.to_snapshot()
    assert (store.first_height, store.get_heights()) == (first, sorted(disk.blocks))
    assert all(store.get_blob(blob) == content for blob, content in disk.blobs.items())
    for height in {first - 2, first - 1, first, disk.height, disk.height + 1}:
        assert store.get_seal(height) == disk.get_seal(height)
        batch = disk.get_batch(height)
        assert store.get_batch(height)[: len(batch) or None] == batch


def mirror(seed, folder):
    """Gives each new disk of a storm a real store, and returns the kinds of write that they saw."""
    stores, kinds, write = {}, set(), World._write

    def write_both(world, process, effects):
        disk, writes = process.disk, effects.writes
        if id(disk) not in stores and not disk.saved.history and not disk.saved.journal:
            path = folder / f"{seed}-{len(stores)}.sqlite"
            Store.create(path, world.genesis, disk.saved.silent_through)
            stores[id(disk)] = stack.enter_context(Store(path, is_writer=True)), disk
        write(world, process, effects)
        if writes and id(disk) in stores:
            store = stores[id(disk)][0]
            store.keep_blocks = disk.keep_blocks
            store.write(writes)
            kinds.update(kind for kind, value in vars(writes).items() if value)
            if writes.state or writes.backfilled:
                compare(store, disk, world.genesis)

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(World, "_write", write_both)
        storm.run_storm(seed)
    return kinds


def test_a_store_and_a_simulated_disk_agree_after_the_same_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(storm, "TWISTS", {fall_behind: 1})
    unseen = {"snapshot", "backfilled", "blobs", "changes"}
    for seed in range(50):
        unseen -= mirror(seed, tmp_path)
        if not unseen:
            break
    assert not unseen
