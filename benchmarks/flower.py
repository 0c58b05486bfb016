"""Whole runs on MNIST, beside Flower with tensorcircuit on the same shards and batches."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import run_command, start_peer, watch_memory
from bqfl.launcher.local.recovery import get_first_commit_times, read_commit_times
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.ledger.codec import unpack_vector
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import find_homes
from bqfl.qnn.arrays import Floats
from bqfl.qnn.data.samples import Samples
from tests.support.clusters import make_toy_cluster, wait_until

GOAL = 0.97
AVG_ROUNDS, IDLE_ROUNDS = 8, 600


class Run(NamedTuple):
    times: list[float]  # of each round's end, from launch
    models: Sequence[Floats] = ()
    pss: int = 0
    summary: dict[str, Any] | None = None

    @property
    def round_s(self) -> float:
        return (self.times[-1] - self.times[0]) / (len(self.times) - 1)


def measure(folder: Path) -> Iterator[str]:
    yield from _compare_avg(folder / "avg")
    yield from _compare_grad(folder / "defaults", "default settings")
    yield from _compare_grad(folder / "quick", "preset quick", "--preset", "quick")
    for attempt in range(3):
        yield _compare_idle(folder / f"idle-{attempt}", folder / "defaults" / "0")


def _compare_avg(folder: Path) -> Iterator[str]:
    ours = _run_ours(folder, "--strategy", "avg", "--local-epochs", 1, "--rounds", AVG_ROUNDS)
    scan, gates = _run_flower(folder, "scan", AVG_ROUNDS), _run_flower(folder, "gates", 1)
    yield _describe("launch to first block, gate by gate (s)", ours.times[0], gates.times[0])
    yield _describe("launch to first block, with scan (s)", ours.times[0], scan.times[0])
    yield _describe("a round of avg (s)", ours.round_s, scan.round_s)
    yield _describe("memory in avg (GB PSS)", ours.pss / 1e9, scan.pss / 1e9)


def _compare_grad(folder: Path, title: str, *options: object) -> Iterator[str]:
    """Three seeds, since the round that first reaches the goal is partly luck."""
    ratios = []
    for seed in range(3):
        path = folder / str(seed)
        ours = _run_ours(path, *options, "--seed", seed)
        theirs = _run_flower(path, "scan", len(ours.times))
        own, other = _find_goal(path, ours), _find_goal(path, theirs)
        what = f"launch to {GOAL:.0%}, seed {seed}, rounds {own + 1} and {other + 1} (s)"
        ratios.append(theirs.times[other] / ours.times[own])
        yield _describe(what, ours.times[own], theirs.times[other])
        yield "  BQFL ends at {accuracy:.2%} after {seconds:.0f} s".format(**ours.summary)
        yield _describe("  first block (s)", ours.times[0], theirs.times[0])
        yield _describe("  a round of grad (s)", ours.round_s, theirs.round_s)
        yield _describe("  memory in grad (GB PSS)", ours.pss / 1e9, theirs.pss / 1e9)
    yield f"launch to {GOAL:.0%} with {title}, mean ratio: {statistics.fmean(ratios):.1f}x"


def _compare_idle(folder: Path, model_folder: Path) -> str:
    """Both pass around vectors of the default model's size."""
    theirs = _run_flower(model_folder, "none", IDLE_ROUNDS)
    with make_toy_cluster(folder, size=len(theirs.models[0]), rounds=IDLE_ROUNDS) as cluster:
        cluster.start()
        home = cluster.homes["miner-0"]
        wait_until(lambda: read_report(home).finished, every_s=1)
    ours = Run(read_commit_times(home))
    return (
        f"rounds a second with no training: BQFL {1 / ours.round_s:.1f}, "
        f"Flower {1 / theirs.round_s:.1f}; {theirs.round_s / ours.round_s:.2f} of its rate"
    )


def _run_ours(folder: Path, *options: object) -> Run:
    """Unlike Flower's, our launch includes reading and dealing the data."""
    began = time.time()
    summary, pss = run_command(folder, "--data", "mnist", *options)
    times = get_first_commit_times({str(h.path): read_commit_times(h) for h in find_homes(folder)})
    with StoredChain.longest(folder) as stored:
        models = [unpack_vector(stored.store.get_parameters(h + 1)) for h in range(len(times))]
    return Run([at - began for at in times], models, pss, summary)


def _run_flower(folder: Path, simulator: str, rounds: int) -> Run:
    port = on_loopback(["server"], None)["server"].port
    workers = [home for home in find_homes(folder) if home.shard_path.exists()]
    began = time.time()
    with contextlib.ExitStack() as stack, (folder / "flower.log").open("w") as log:

        def start(*arguments: object, stdout: object = log) -> subprocess.Popen:
            return stack.enter_context(start_peer("flower", *arguments, stdout=stdout, stderr=log))

        server = start("server", folder, port, rounds, stdout=subprocess.PIPE)
        clients = [start("client", home.path, port, simulator) for home in workers]
        pss = watch_memory(server, *clients)
        times = [float(line) - began for line in server.stdout]
    if len(times) < rounds:
        raise RuntimeError((folder / "flower.log").read_text())
    return Run(times, np.fromfile(folder / "models", np.float32).reshape(rounds, -1), pss)


def _find_goal(folder: Path, run: Run) -> int:
    """The first round at the goal. Neither side is charged for testing its models."""
    with StoredChain.longest(folder) as stored:
        classifier = stored.classifier
    test = classifier.encode_samples(Samples.load(RunFolder(folder).test_path))
    return next(i for i, model in enumerate(run.models) if classifier.accuracy(model, test) >= GOAL)


def _describe(what: str, ours: float, theirs: float) -> str:
    return f"{what}: BQFL {ours:.3g}, Flower {theirs:.3g}; {theirs / ours:.1f}x"
