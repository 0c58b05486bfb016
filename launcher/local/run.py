"""Runs a task to its end on this machine, and sums it up."""

import math
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bqfl.launcher.errors import UserError
from bqfl.launcher.local.chaos import Chaos, Fault
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.local.dead_ends import check_for_dead_ends
from bqfl.launcher.local.diagnosis import diagnose, is_poor, read_holdings
from bqfl.launcher.local.interrupts import raise_if_interrupted
from bqfl.launcher.local.launch import Launch, launch, load_classifier
from bqfl.launcher.local.progress import RunFollower, RunState
from bqfl.launcher.local.recovery import (
    Recovery,
    get_first_commit_times,
    measure_recoveries,
    read_commit_times,
)
from bqfl.launcher.local.views import SilentView, View
from bqfl.launcher.setup.continuation import Request
from bqfl.launcher.setup.disk import describe_bytes, estimate_run_bytes
from bqfl.launcher.setup.folder import RunFolder
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.state import Chain
from bqfl.node.core.limits import get_backoff_s
from bqfl.node.core.waiting import BUDGETS_SPENT
from bqfl.node.net.addresses import Address
from bqfl.node.observer.server import get_url
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.comparison import check_agreement
from bqfl.node.storage.files import write_whole
from bqfl.node.storage.home import Home
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.scores import Guessing, Tally

_LOOK_EVERY_S = 0.2
_ATTEMPTS_MAX = 10  # at one round
_STRAGGLER_WAIT_S = 20.0  # since one of them last made progress


class Summary(msgspec.Struct):
    """How a task ended: the fields of summary.json."""

    accuracy: float
    balanced_accuracy: float
    recall: dict[str, float]
    guessing: Guessing
    warnings: list[str]  # what is wrong with the model, and why if known
    test_size: int
    rounds: int
    height: int
    model_hash: str
    seconds: float
    first_block_seconds: float | None  # None if this run made no block, or its first is not kept
    task_number: int
    task: dict[str, Any]
    unconfirmed: list[str]  # the settings in `task` that only task.toml vouches for
    chaos: list[Recovery]


class _Times(msgspec.Struct):
    """The part of a summary that only the run that trained can know."""

    seconds: float
    first_block_seconds: float | None
    chaos: list[Recovery]


class RunFailed(UserError):
    """The nodes ran, but cannot finish the task."""


def describe_launch(launched: Launch) -> str:
    folder, task, cluster, start, _ = launched
    about = f"{task.strategy} on {task.data} with {len(cluster.homes)} nodes, in {folder.path}"
    if (number := start.state.task_number) > 1:
        about = f"task {number}: {about}"
    observer = find_observer(launched)
    return f"{about}\nwatch it at {get_page_url(observer)}" if observer else about


def find_observer(launched: Launch) -> Home | None:
    homes = launched.cluster.homes.values()
    return next((home for home in homes if home.read_settings().role == "observer"), None)


def get_page_url(observer: Home) -> str:
    return get_url(Address.parse(observer.read_settings().http))


def run_to_end(launched: Launch, faults: Sequence[Fault], view: View) -> Summary:
    folder, _, cluster, start, launched_at = launched
    setup, test = folder.read_setup(), Samples.load(folder.test_path)
    need = describe_bytes(estimate_run_bytes(folder.path, start))
    view.say(f"the chains will need about {need} of disk")
    classifier, _ = load_classifier(folder, start)
    follower = RunFollower(cluster.homes, start, classifier, test, launched_at)
    chaos = Chaos(cluster, [f for f in faults if f.round >= start.state.round], view.say)
    end = _follow(cluster, follower, chaos, view)
    parameters = unpack_vector(end.chain.state.parameters)
    predictions = classifier.predict(parameters, classifier.encode(test.inputs))
    tally = Tally(classifier.spec.classes, test.labels, predictions)
    times = get_first_commit_times({n: read_commit_times(h) for n, h in cluster.homes.items()})
    first_block_s = -math.inf if start.is_finished else times[start.state.height] - launched_at
    summary = Summary(
        accuracy=tally.scores.accuracy,
        balanced_accuracy=tally.scores.balanced_accuracy,
        recall=tally.scores.recall,
        guessing=tally.scores.guessing,
        warnings=_diagnose(tally, end.chain, folder, cluster.homes) if is_poor(tally) else [],
        test_size=len(test.labels),
        rounds=end.chain.state.round,
        height=end.chain.state.height,
        model_hash=end.chain.model_hash.hex(),
        seconds=round(time.time() - launched_at, 2),
        first_block_seconds=round(first_block_s, 2) if math.isfinite(first_block_s) else None,
        task_number=setup.number,
        task=setup.settings,
        unconfirmed=setup.unconfirmed,
        chaos=measure_recoveries(chaos.events, cluster.homes, launched_at),
    )
    _write_summary(folder.summary_path, summary, has_trained=not start.is_finished)
    return summary


def _diagnose(tally: Tally, end: Chain, folder: RunFolder, homes: Mapping[str, Home]) -> list[str]:
    attacks = {name: home.read_settings().attack for name, home in homes.items()}
    with StoredChain.longest(folder.path) as stored:
        first = max(stored.began_at + 1, stored.store.first_height)
        headers = map(stored.get_header, range(first, end.state.height + 1))
        task = end.state.task_number, end.state.plan_id
        files = {name: home.get_task_files(*task) for name, home in homes.items()}
        holdings = read_holdings(files, len(tally.classes))
        return diagnose(tally, stored.spec, headers, holdings, attacks)


def _write_summary(path: Path, summary: Summary, has_trained: bool) -> None:
    if not has_trained:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            times = msgspec.json.decode(path.read_bytes(), type=_Times)
            summary = msgspec.structs.replace(summary, **msgspec.structs.asdict(times))
    write_whole(path, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")


def run_silently(folder: RunFolder, request: Request) -> Summary:
    with launch(folder, request) as launched:
        return run_to_end(launched, (), SilentView())


def _follow(cluster: Cluster, follower: RunFollower, chaos: Chaos, view: View) -> RunState:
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
        waits = {(report.task, report.waiting_reason) for report in alive}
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
        elif failed := next((report for report in alive if report.failure), None):
            raise UserError(failed.failure)
        elif (snapshot.chain.state.task_number, BUDGETS_SPENT) in waits:
            raise RunFailed(f"the privacy budgets ran out at round {snapshot.chain.state.round}")
        elif snapshot.chain.state.attempt - attempts_at_start >= _ATTEMPTS_MAX:
            raise RunFailed(
                f"in round {snapshot.chain.state.round + 1}, the task's step keeps giving values "
                "that are not finite; look for 0 / 0 or overflow in `step` and `combine`"
                if snapshot.chain.state.has_step_failed
                else "validators keep refusing the updates; `bqfl chain` shows why"
            )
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
