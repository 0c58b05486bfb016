"""Long chains: the size of a home with `keep_blocks`, and a snapshot against replay.

The blocks are made in this process, with the toy task. The stores and the nodes are real.
"""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec.structs import replace

from bqfl.launcher.local.cluster import Cluster
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Writes
from bqfl.node.status.rebuilding import rebuild
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store
from tests.support.clusters import change_settings, get_height, make_toy_cluster, wait_until
from tests.support.histories import grow, make_block, measure_home, open_store

BLOCKS, KEPT, SIZE = 5000, 100, 1152
CNN_KEPT, CNN_SIZE = 8, 1_663_372
CNN_BLOCKS = int(os.environ.get("CNN_BLOCKS", 500))  # with seven workers, each writes about 200 MB
CNN_WORKERS = int(os.environ.get("CNN_WORKERS", 7))
PEERS = "worker-0", "worker-1", "worker-2"


def measure(folder: Path) -> Iterator[str]:
    with make_toy_cluster(folder / "small", rounds=BLOCKS, size=SIZE) as cluster:
        whole, pruned = cluster.homes[PEERS[0]], cluster.homes["miner-0"]
        change_settings(pruned, keep_blocks=KEPT)
        for height in (BLOCKS // 10, BLOCKS):
            grow([whole, pruned], height - get_height(whole), batch=10)
            yield (
                f"small model, {height} blocks: {measure_home(pruned) / 1e6:.1f} MB keeping "
                f"{KEPT}, and {measure_home(whole) / 1e6:.1f} MB keeping all"
            )
        yield from _time_catching_up(cluster)
    cnn = make_toy_cluster(folder / "cnn", workers=CNN_WORKERS, size=CNN_SIZE)
    yield from _measure_cnn(cnn.homes["miner-0"])


def _time_catching_up(cluster: Cluster, name: str = "miner-1") -> Iterator[str]:
    home, source = cluster.homes[name], cluster.homes[PEERS[0]]
    for peer in PEERS[1:]:
        shutil.copy(source.store_path, cluster.homes[peer].store_path)
    cluster.start(*PEERS)
    wait_until(lambda: all(cluster.homes[peer].report_path.exists() for peer in PEERS))
    seconds = {}
    for way in ("snapshot", "replay"):
        rebuild(home)
        if way == "replay":  # a store that has a block of its own is offered no snapshot
            commit, chain = make_block(Chain.start(home.read_genesis()))
            with open_store(home) as store:
                store.write(Writes(commits=[commit], state=chain.state))
        began = time.monotonic()
        cluster.start(name)
        wait_until(lambda: get_height(home) == BLOCKS, limit_s=600, every_s=0.02)
        seconds[way] = time.monotonic() - began
        cpu_s = sum(psutil.Process(cluster.processes[name].pid).cpu_times()[:2])
        cluster.kill(name)
        with Store(home.store_path) as store:
            assert bool(store.get_snapshot_seal()) == (way == "snapshot")
        yield f"from launch to block {BLOCKS}, by {way}: {seconds[way]:.2f} s, {cpu_s:.2f} s of CPU"
    yield f"a snapshot is {seconds['replay'] / seconds['snapshot']:.0f}x as fast"


def _measure_cnn(home: Home) -> Iterator[str]:
    """One real block is stored at every height, since making each would take far longer."""
    change_settings(home, keep_blocks=CNN_KEPT)
    commit, chain = make_block(Chain.start(home.read_genesis()))
    with open_store(home) as store:
        for height in range(1, CNN_BLOCKS + 1):
            store.write(Writes(commits=[commit], state=replace(chain.state, height=height)))
            if height in (CNN_BLOCKS // 10, CNN_BLOCKS):
                size = measure_home(home) / 1e6
                yield f"CNN-sized model, {height} blocks: {size:.1f} MB keeping {CNN_KEPT}"
