"""Runs a task to its end on this machine, and sums it up."""

import math
import signal
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from launcher.chaos import Chaos, Fault
from launcher.cluster import Cluster
from launcher.dead_ends import check_for_dead_ends
from launcher.disk import describe_bytes, estimate_run_bytes
from launcher.errors import UserError
from launcher.folder import RunFolder
from launcher.interrupts import raise_if_interrupted
from launcher.launch import Launch, launch
from launcher.progress import Follower, Snapshot
from launcher.recovery import (
    Recovery,
    get_first_commit_times,
    measure_recoveries,
    read_commit_times,
)
from launcher.task import Task, to_settings
from launcher.views import SilentView, View
from node.chains import StoredChain
from node.comparison import check_agreement
from node.core.limits import get_backoff_s
from node.core.waiting import BUDGETS_SPENT
from node.files import write_whole
from node.home import Home
from qnn.data.samples import Samples

_LOOK_EVERY_S = 0.2
_ATTEMPTS_MAX = 10  # at one round
_STRAGGLER_WAIT_S = 20.0  # since one of them last made progress


class Summary(msgspec.Struct):
    accuracy: float
    test_size: int
    rounds: int
    height: int
    model_hash: str
    seconds: float
    first_block_seconds: float | None  # None if the chain was already finished
    task: dict[str, Any]
    chaos: list[Recovery]


class RunFailed(UserError):
    pass


def run_to_end(launched: Launch, faults: Sequence[Fault], view: View) -> Summary:
    folder, task, cluster, start, launched_at = launched
    test = Samples.load(folder.test_path)
    view.say(f"the chains will need about {describe_bytes(estimate_run_bytes(start))} of disk")
    with StoredChain.longest(folder.path) as stored:
        follower = Follower(cluster.homes, start, stored, test, launched_at)
        chaos = Chaos(cluster, [f for f in faults if f.round >= start.state.round], view.say)
        end = _follow(cluster, follower, chaos, view)
    assert end.accuracy is not None
    times = get_first_commit_times({n: read_commit_times(h) for n, h in cluster.homes.items()})
    first_block_at = None if start.is_finished else times[start.state.height]
    summary = Summary(
        accuracy=end.accuracy,
        test_size=len(test.labels),
        rounds=end.chain.state.round,
        height=end.chain.state.height,
        model_hash=end.chain.model_hash.hex(),
        seconds=round(time.time() - launched_at, 2),
        first_block_seconds=first_block_at and round(first_block_at - launched_at, 2),
        task=to_settings(task),
        chaos=measure_recoveries(chaos.deeds, cluster.homes, launched_at),
    )
    if first_block_at or not folder.summary_path.exists():  # else keep the real run's times
        write_whole(folder.summary_path, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    return summary


def run_silently(folder: RunFolder, task: Task) -> Summary:
    with launch(folder, task) as launched:
        return run_to_end(launched, (), SilentView())


def _follow(cluster: Cluster, follower: Follower, chaos: Chaos, view: View) -> Snapshot:
    heights: list[int] = []
    attempts_at_start = follower.look().chain.state.attempt
    give_up_at = math.inf
    while True:
        raise_if_interrupted()
        snapshot = follower.look()
        chaos.advance(snapshot.chain)
        _announce_deaths(cluster.reap(), cluster.homes, view)
        if len(cluster.processes) < len(cluster.homes):
            cluster.stop_waiting_for_all()
        view.show(snapshot)
        check_for_dead_ends({cluster.homes[name]: r for name, r in snapshot.reports.items()})
        alive = [
            r for name, r in snapshot.reports.items() if r.running or name in cluster.processes
        ]
        if snapshot.chain.is_finished:
            if heights != (heights := [report.height for report in alive]):
                next_block_s = get_backoff_s(snapshot.chain.state.idle_blocks)
                give_up_at = time.monotonic() + _STRAGGLER_WAIT_S + next_block_s
            behind = [height for height in heights if height < snapshot.chain.state.height]
            muted = [report.name for report in alive if report.muted]
            if not (behind or muted) or time.monotonic() > give_up_at:
                check_agreement(list(cluster.homes.values()))
                if muted:
                    view.say(f"still muted: {', '.join(muted)}; run again with every member up")
                return snapshot
        elif not chaos.will_undo and all(report.role == "observer" for report in alive):
            raise RunFailed("every node is down")
        elif any(report.waiting_reason == BUDGETS_SPENT for report in alive):
            raise RunFailed(f"the privacy budgets ran out at round {snapshot.chain.state.round}")
        elif snapshot.chain.state.attempt - attempts_at_start >= _ATTEMPTS_MAX:
            raise RunFailed("validators keep refusing the updates; `bqfl chain` shows why")
        time.sleep(_LOOK_EVERY_S)


def _announce_deaths(codes: Mapping[str, int], homes: Mapping[str, Home], view: View) -> None:
    for name, code in codes.items():
        home = homes[name]
        if code < 0:
            cause = f"was killed by {signal.Signals(-code).name}"
        else:
            last_words = home.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = f"failed ({last_words})" if code else "was stopped"
        view.say(f"{name} {cause}; `bqfl node {home.path}` brings it back")
