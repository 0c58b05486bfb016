"""Long runs: memory, block time, and what grows with the chain."""

import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from benchmarks.common import get_pss, start_cluster, time_command
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.local.recovery import read_commit_times
from bqfl.node.status.report import read_report
from tests.support.clusters import get_height, wait_until

USUAL_BLOCKS, BLOCKS, WINDOW = 300, 5000, 500
CNN_BLOCKS = 30


def measure(folder: Path) -> Iterator[str]:
    for blocks in (USUAL_BLOCKS, BLOCKS):
        path = folder / str(blocks)
        with start_cluster(path, rounds=blocks, layers=1) as cluster:
            home = cluster.homes["worker-0"]
            if blocks == BLOCKS:
                yield from _watch(cluster)
            wait_until(lambda home=home: read_report(home).finished)
            yield f"{blocks} blocks, restart until listening: {_time_restart(cluster):.2f} s"
        for command in ("status", "chain", "verify", "report"):
            yield f"{blocks} blocks, {command}: {time_command(command, path)}"
    yield from _watch_cnn(folder / "cnn")


def _watch_cnn(folder: Path) -> Iterator[str]:
    with start_cluster(folder, strategy="classical", local_steps=1, rounds=CNN_BLOCKS) as cluster:
        for line in _watch_memory(cluster, range(4, CNN_BLOCKS, 5)):
            yield f"with the CNN, {line}"


def _watch_memory(cluster: Cluster, heights: Iterable[int]) -> Iterator[str]:
    home = cluster.homes["worker-0"]
    for height in heights:
        wait_until(lambda height=height: get_height(home) >= height, limit_s=1800, every_s=1)
        pss = get_pss(*(psutil.Process(process.pid) for process in cluster.processes.values()))
        yield f"PSS of the nodes at block {height}: {pss / 1e6:.0f} MB"


def _watch(cluster: Cluster) -> Iterator[str]:
    home = cluster.homes["worker-0"]
    # Not at the very end, when nodes compile once more.
    yield from _watch_memory(cluster, (WINDOW, BLOCKS // 2, BLOCKS - 50))
    wait_until(lambda: get_height(home) >= BLOCKS)
    times = read_commit_times(home)
    yield "ms a block: " + ", ".join(
        f"{1000 * (times[start + WINDOW - 1] - times[start - 1]) / WINDOW:.1f} from {start}"
        for start in range(WINDOW, BLOCKS - WINDOW + 1, 2 * WINDOW)
    )


def _time_restart(cluster: Cluster, name: str = "miner-1") -> float:
    """The others are frozen meanwhile, so that it has the cores to itself."""
    cluster.kill(name)
    for other in cluster.processes:
        cluster.send_signal(other, signal.SIGSTOP)
    began = time.monotonic()
    cluster.start(name)
    wait_until(lambda: read_report(cluster.homes[name]).responsive, every_s=0.01)
    seconds = time.monotonic() - began
    for other in cluster.processes:
        cluster.send_signal(other, signal.SIGCONT)
    return seconds
