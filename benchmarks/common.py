"""Starts our clusters and the peers' processes, and watches their memory."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import psutil

from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.local.launch import launch
from bqfl.launcher.setup.continuation import Request
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.folder import RunFolder
from tests.support.clusters import BQFL, ROOT

_PEERS_PYTHON = ROOT / ".venv-peers/bin/python"
_PEERS_SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_LOG_LEVEL": "ERROR",
    "OMP_NUM_THREADS": "1",  # one core, as everyone has
    "no_proxy": "127.0.0.1",
    # tensorcircuit's working memory is large, and it is faster if malloc keeps it.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
_SAMPLE_EVERY_S = 3  # reading PSS is slow, and takes time from what is being measured
# A child's peak memory counts its parent's, so a small process stands between.
_TIMER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"{time.perf_counter() - began:.2f} s, {peak_kb / 1000:.0f} MB")
"""


@contextlib.contextmanager
def start_cluster(folder: Path, **settings: Any) -> Iterator[Cluster]:
    with launch(RunFolder(folder), Request(resolve(settings))) as launched:
        yield launched.cluster


@contextlib.contextmanager
def start_peer(module: str, *arguments: object, **options: Any) -> Iterator[psutil.Popen]:
    if not _PEERS_PYTHON.exists():
        raise click.ClickException("the peers are not installed; run `make peers`")
    command = [_PEERS_PYTHON, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    with psutil.Popen(command, cwd=ROOT, env=os.environ | _PEERS_SETTINGS, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def get_pss(*processes: psutil.Process) -> int:
    """Of the processes and their children."""
    family = [member for process in processes for member in (process, *process.children())]
    return sum(member.memory_full_info().pss for member in family)


def watch_memory(leader: psutil.Popen, *others: psutil.Popen) -> int:
    """The peak PSS until the leader ends, or until another fails."""
    peak = 0
    while leader.poll() is None:
        if any(other.poll() for other in others):
            leader.kill()  # or it would wait for that one for ever
        with contextlib.suppress(psutil.Error, psutil.TimeoutExpired):
            peak = max(peak, get_pss(leader, *others))
            leader.wait(_SAMPLE_EVERY_S)
    return peak


def run_command(folder: Path, *options: object) -> tuple[dict[str, Any], int]:
    """Runs `bqfl run`. Returns its summary, and the peak PSS of it and its nodes together."""
    command = [*BQFL, "run", "--out", folder, *map(str, options)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        peak = watch_memory(run)
    return json.loads((folder / "summary.json").read_text()), peak


def time_command(*arguments: object) -> str:
    """The wall time and peak resident memory of one `bqfl` command."""
    command = [sys.executable, "-c", _TIMER, *BQFL, *map(str, arguments)]
    return subprocess.check_output(command, text=True).strip()
