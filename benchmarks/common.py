import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from launcher.cluster import Cluster
from launcher.folder import RunFolder
from launcher.local import prepare
from launcher.task import resolve
from node.home import Home
from node.store import Store


def wait_until(
    condition: Callable[[], object], limit_s: float = 1800, every_s: float = 0.1
) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(every_s)


def get_height(home: Home) -> int:
    with Store(home.store_path) as store:
        return store.get_state().height


@contextlib.contextmanager
def start_cluster(folder: Path, **settings: Any) -> Iterator[Cluster]:
    with Cluster(prepare(RunFolder(folder), resolve(settings), None)) as cluster:
        cluster.start()
        yield cluster


def run_command(folder: Path, *options: object) -> tuple[dict[str, Any], int]:
    """Runs `bqfl run`. Returns its summary, and the peak PSS of it and its nodes together."""
    command = [sys.executable, "-m", "launcher", "run", "--out", folder, *map(str, options)]
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error, psutil.TimeoutExpired):
                peak = max(peak, sum(p.memory_full_info().pss for p in (run, *run.children())))
                run.wait(3)
    return json.loads((folder / "summary.json").read_text()), peak
