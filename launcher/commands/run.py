import contextlib
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bqfl.launcher.commands.decisions import print_decisions
from bqfl.launcher.commands.options import (
    PATH,
    device_option,
    give_up_privacy_option,
    next_task_option,
    task_options,
)
from bqfl.launcher.commands.verify import print_audit
from bqfl.launcher.local.interrupts import catch_interrupts
from bqfl.launcher.scoring import describe_accuracies, describe_recall
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.continuation import decide, describe_kept
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.members import get_roles
from bqfl.ledger.members import get_faulty_max, get_quorum
from bqfl.node.storage.home import find_homes
from bqfl.qnn.engine.backend import Device, use_device

if TYPE_CHECKING:
    from bqfl.launcher.local.recovery import Recovery
    from bqfl.launcher.local.run import Summary


@click.command()
@click.option("--out", type=PATH, help="Folder to create, or to resume.  [default: runs/1, 2, ...]")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="First loopback port.")
@click.option("--chaos", metavar="SEED|FILE", help="Kill, freeze and partition on a schedule.")
@next_task_option
@give_up_privacy_option
@device_option
@task_options()
def run(
    given: dict[str, Any],
    out: Path | None,
    port: int | None,
    chaos: str | None,
    next_task: bool,
    give_up_privacy: bool,
    device: Device,
) -> int:
    """Train on this machine, with one process for each node.

    Shows progress, stops the nodes when the task is done, and writes summary.json. A node that
    you kill stays down while the others go on. Ctrl-C stops them all; the same --out resumes.
    With the same --out, a higher --rounds trains on, and --next-task starts another task.

    \b
    Examples:
      bqfl run --data mnist --seed 1
      bqfl run --strategy avg --classes-per-worker 4
      bqfl run --chaos 7
      bqfl run --out runs/1 --next-task --layers 32
    """
    use_device(device)
    from bqfl.launcher.local import run as local
    from bqfl.launcher.local.chaos import load_schedule
    from bqfl.launcher.local.launch import launch
    from bqfl.launcher.local.views import open_view

    catch_interrupts()
    context = click.get_current_context()
    folder = RunFolder(context.with_resource(claim(out)))
    request = decide(folder, given, next_task, give_up_privacy, sums_up=True)
    task, names = request.task, list(get_roles(request.task))
    if folder.is_set_up:
        names = [home.read_settings().name for home in find_homes(folder.path)]
    voters = task.workers + task.miners
    spare = voters - get_quorum(voters, get_faulty_max(voters, task.byzantine))
    faults = load_schedule(chaos, names, task.rounds, spare) if chaos else []
    resuming = f"`bqfl run --out {folder.path}` resumes"
    if request.is_next:
        click.echo(describe_kept(request))
    with launch(
        folder, request._replace(tell=print_decisions), port, device, context.obj
    ) as launched:
        homes = list(launched.cluster.homes.values())
        click.echo(local.describe_launch(launched))
        if next_task and not request.is_next:
            number = launched.start.state.task_number
            click.echo(f"task {number} is unfinished and has these settings, so this resumes it")
        observer = local.find_observer(launched)
        try:
            with open_view() as view:
                summary = local.run_to_end(launched, faults, view)
        except KeyboardInterrupt:
            click.echo(f"stopped; {resuming}")
            return 130
        except local.RunFailed as failure:
            click.echo(f"{failure}; {resuming}", err=True)
            return 1
        _print_summary(summary)
        if observer and sys.stdout.isatty():
            click.echo(f"still serving the model at {local.get_page_url(observer)}; Ctrl-C stops")
            with contextlib.suppress(KeyboardInterrupt):
                threading.Event().wait()
    if observer:
        click.echo(f"`bqfl node {observer.path}` serves the model again")
    return print_audit(homes, lists_sound_homes=False) if chaos else 0


def _print_summary(summary: Summary) -> None:
    for recovery in summary.chaos:
        click.echo(_describe(recovery))
    click.echo(f"{describe_accuracies(summary)}\n{describe_recall(summary.recall)}")
    click.echo(
        f"done: {summary.accuracy:.2%} of {summary.test_size:,} test samples after "
        f"{summary.rounds} rounds, model {summary.model_hash[:16]}, {summary.seconds:.0f} s"
    )
    for warning in summary.warnings:
        click.echo(f"warning: {warning}", err=True)


def _describe(recovery: Recovery) -> str:
    pause, caught_up = recovery.longest_pause_seconds, recovery.caught_up_seconds
    results = ["no blocks were left" if pause is None else f"longest pause {pause:.2f} s"]
    if caught_up is not None:
        results.append(f"caught up in {caught_up:.2f} s")
    nodes = ", ".join(recovery.nodes)
    return f"{recovery.seconds:6.1f} s  {recovery.action} {nodes}: {', '.join(results)}"
