"""What killing or freezing nodes costs the default task, in pause and in pace."""

import itertools
import random
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import start_cluster
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.local.recovery import get_first_commit_times, read_commit_times
from bqfl.node.storage.store import Store
from tests.support.clusters import get_height, wait_until

WINDOW_S = 4.0


def measure(folder: Path) -> Iterator[str]:
    dice = random.Random(0)
    with start_cluster(folder, rounds=5000) as cluster:
        names = sorted(cluster.homes)
        triples = [
            ["miner-0", "miner-1", "worker-0"],
            *(sorted(dice.sample(names, 3)) for _ in range(3)),
        ]
        for victims in triples:
            _wait_for_all(cluster)
            time.sleep(WINDOW_S + dice.random())
            struck_at = time.time()
            cluster.kill(*victims)
            yield f"kill {', '.join(victims)}: {_describe(cluster, struck_at, WINDOW_S)}"
            cluster.start()
        _wait_for_all(cluster)
        time.sleep(WINDOW_S)
        struck_at = time.time()
        cluster.send_signal("worker-2", signal.SIGSTOP)
        yield f"freeze worker-2: {_describe(cluster, struck_at, 20)}"


def _wait_for_all(cluster: Cluster) -> None:
    """Until every node validates or trains again, so that start-up is not in the baseline."""

    def has_worked(name: str, height: int) -> bool:
        with Store(cluster.homes[name].store_path) as store:
            head = store.get_state().height
            return head > height and store.get_timing(head).validation_s > 0

    height = max(map(get_height, cluster.homes.values()))
    for name in cluster.homes:
        wait_until(lambda name=name: has_worked(name, height))


def _describe(cluster: Cluster, struck_at: float, watch_s: float) -> str:
    time.sleep(watch_s)
    times = get_first_commit_times(
        {n: read_commit_times(home) for n, home in cluster.homes.items()}
    )
    before = [at for at in times if struck_at - WINDOW_S < at <= struck_at]
    after = [at for at in times if at > struck_at]
    pauses = [later - earlier for earlier, later in itertools.pairwise([struck_at, *after])]
    last = [at for at in after if at > after[-1] - WINDOW_S]
    paces = [(len(window) - 1) / (window[-1] - window[0]) for window in (before, last)]
    return (
        f"next block in {pauses[0]:.2f} s, longest pause {max(pauses):.2f} s, "
        f"{sum(pause > 1 for pause in pauses)} over 1 s; "
        f"{paces[0]:.1f} then {paces[1]:.1f} blocks/s"
    )
