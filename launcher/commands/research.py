import functools
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bqfl.launcher.commands.held_out import held_out_options, show_training
from bqfl.launcher.commands.options import PATH, Command, task_number_option
from bqfl.launcher.commands.sweep import sweep_options
from bqfl.launcher.errors import UserError
from bqfl.launcher.research.delay import DelayModel
from bqfl.launcher.setup.settings import get_flag
from bqfl.node.status.chains import StoredChain

if TYPE_CHECKING:
    from bqfl.launcher.research.runner import Resources

_DELAY_HELP = {
    "gate_seconds": "time of one gate",
    "encoding_gates": "gates to encode one input, in place of two for each amplitude",
    "block_seconds": "time to make a block",
    "latency_seconds": "network latency",
    "download_mbps": "download rate",
    "uplink_error_rate": "uplink error rate",
    "vr_experience": "VR experience with no delay",
    "vr_halving_seconds": "total time that halves the VR experience",
}
_DELAY_RANGES = {
    "uplink_error_rate": click.FloatRange(0, 1),
    "vr_halving_seconds": click.FloatRange(0, min_open=True),
}


def _check_finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


def delay_options(command: Command) -> Command:
    @functools.wraps(command)
    def with_model(**arguments: Any) -> Any:
        model = DelayModel(*(arguments.pop(field) for field in DelayModel._fields))
        return command(model=model, **arguments)

    decorated: Command = with_model
    for field, default in reversed(DelayModel._field_defaults.items()):
        decorated = click.option(
            get_flag(field),
            type=_DELAY_RANGES.get(field, click.FloatRange(0)),
            callback=_check_finite,
            default=default,
            metavar="X",
            show_default=True,
            help=f"For the paper's delay model: {_DELAY_HELP[field]}.",
        )(decorated)
    return decorated


@click.command()
@click.argument("path", type=PATH)
@task_number_option
@held_out_options
@click.option("--out", type=PATH, help="Folder for the report.  [default: PATH/report]")
@delay_options
def report(
    path: Path,
    task: int | None,
    data: str | None,
    label: str | None,
    alone: bool | None,
    out: Path | None,
    model: DelayModel,
) -> None:
    """Draw a task's figures and tables, from a run or from one party's home.

    Writes PNG files, CSV files and one HTML page. On a worker's home, give --data to see the model
    on your own held-out samples, beside what training alone gets.
    """
    from bqfl.launcher.research.exhibits import publish
    from bqfl.launcher.research.report import Report

    if label is not None and data is None:
        raise UserError("--label goes with --data; add --data FILE")
    with StoredChain.longest(path, task) as stored:
        made = Report(path, stored, data, label)
        if alone or (alone is None and data is not None and stored.has_own_shard):
            made.compare_with_alone(show_training)
        exhibits = made.draw(model)
    for caveat in made.caveats:
        click.echo(f"note: {caveat}", err=True)
    click.echo(publish(out or path / "report", made.title, made.preface, exhibits, made.caveats))


@click.command()
@click.argument(
    "name", metavar="NAME", type=click.Choice(["paper", "accuracy", "robustness", "privacy"])
)
@click.option(
    "--out", type=PATH, default="experiments", show_default=True, help="Folder for results."
)
@click.option("--seeds", type=click.IntRange(1, 100), metavar="N", help="[default: 3; quick: 2]")
@click.option("--quick", is_flag=True, help="Short runs on the bundled sample: minutes, not hours.")
@sweep_options
@delay_options
def experiment(
    name: str, out: Path, seeds: int | None, quick: bool, resources: Resources, model: DelayModel
) -> None:
    """Run a built-in sweep, and draw its figures. Run it again to resume.

    \b
    paper       the paper's claims and figures, on 10 rounds of 50 steps
    accuracy    published figures, the best presets, and ablations
    robustness  each attack against each strategy, and other defences
    privacy     accuracy under a privacy budget, and what an update leaks
    """
    from bqfl.launcher.research.exhibits import publish
    from bqfl.launcher.research.experiments import EXPERIMENTS
    from bqfl.launcher.research.experiments.sweep import Sweep
    from bqfl.launcher.research.runner import run_trials
    from bqfl.launcher.research.sweeps.tables import Tables

    sweep = Sweep(range(seeds or (2 if quick else 3)), quick, model)
    trials = list(EXPERIMENTS[name].plan(sweep))
    results = run_trials(trials, out / "records", click.echo, resources)
    preface = f"Made by `bqfl experiment {name}{' --quick' * quick}`, on {os.cpu_count()} cores."
    if quick:
        preface += " These are short runs on the bundled sample of MNIST, whatever a label says."
    folder = out / (f"{name}-quick" if quick else name)
    exhibits = *EXPERIMENTS[name].show(results, sweep), *Tables(results).get_exhibits()
    click.echo(publish(folder, f"BQFL experiment: {name}", preface, exhibits))
