"""5,000 blocks with a one-layer circuit: memory, block time, restart time and catching up."""

import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.common import get_pss, start_cluster
from launcher.audit import audit
from launcher.cluster import Cluster
from launcher.recovery import read_commit_times
from node.report import read_report
from tests.support.clusters import get_height, wait_until

BLOCKS = 5000


def measure(folder: Path) -> Iterator[str]:
    with start_cluster(folder, rounds=BLOCKS, layers=1) as cluster:
        home = cluster.homes["worker-0"]
        memory, restarts = {}, []
        wait_until(lambda: get_height(home) >= 50)
        restarts.append(_time_restart(cluster, "miner-1"))
        for height in (500, BLOCKS // 2, BLOCKS - 50):
            wait_until(lambda height=height: get_height(home) >= height, limit_s=1800, every_s=1)
            memory[height] = get_pss(*(psutil.Process(p.pid) for p in cluster.processes.values()))
        wait_until(lambda: read_report(home).finished)
        yield "PSS of the nodes: " + ", ".join(
            f"{b / 1e6:.0f} MB at {h}" for h, b in memory.items()
        )

        times = read_commit_times(home)
        starts = range(500, BLOCKS - 499, 1000)
        each = [(times[start + 499] - times[start - 1]) / 500 for start in starts]
        yield "ms a block: " + ", ".join(
            f"{1000 * s:.1f} from {h}" for h, s in zip(starts, each, strict=True)
        )
        restarts.append(_time_restart(cluster, "miner-1"))
        yield f"restart until listening: {restarts[0]:.2f} s at 50, {restarts[1]:.2f} s at the end"

        cluster.kill("miner-1")
        rebuilt = cluster.homes["miner-1"]
        subprocess.run(
            [sys.executable, "-m", "launcher", "rebuild", rebuilt.path],
            check=True,
            capture_output=True,
        )
        cluster.start()
        wait_until(lambda: get_height(rebuilt) >= len(times), every_s=0.5)
        first, *_, last = read_commit_times(rebuilt)
        pace = len(times) / (last - first)
        ratio = pace * statistics.fmean(each)
        yield f"catching up: {pace:.0f} blocks/s, {ratio:.0f}x as fast as they were made"
    began = time.monotonic()
    (finding,) = audit([rebuilt])
    yield f"verify: {finding.height} blocks in {time.monotonic() - began:.1f} s {finding.problem}"


def _time_restart(cluster: Cluster, name: str) -> float:
    """The others are frozen meanwhile, so that both restarts have the cores to themselves."""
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
