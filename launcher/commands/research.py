import functools
import os
from pathlib import Path
from typing import Any

import click

from bqfl.launcher.commands.options import PATH, Command
from bqfl.launcher.local.interrupts import catch_interrupts
from bqfl.launcher.research.delay import DelayModel

_DELAY_HELP = {
    "gate_seconds": "time of one gate",
    "encoding_gates": "gates to encode one input",
    "block_seconds": "time to make a block",
    "latency_seconds": "network latency",
    "download_mbps": "download rate",
    "uplink_error_rate": "uplink error rate",
    "vr_experience": "VR experience",
}


def delay_options(command: Command) -> Command:
    @functools.wraps(command)
    def with_model(**arguments: Any) -> Any:
        model = DelayModel(*(arguments.pop(field) for field in DelayModel._fields))
        return command(model=model, **arguments)

    decorated: Command = with_model
    for field, default in reversed(DelayModel._field_defaults.items()):
        decorated = click.option(
            f"--{field.replace('_', '-')}",
            type=click.FloatRange(0, 1 if field.endswith("rate") else None),
            default=default,
            metavar="X",
            show_default=True,
            help=f"For the paper's delay model: {_DELAY_HELP[field]}.",
        )(decorated)
    return decorated


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@delay_options
def report(folder: Path, model: DelayModel) -> None:
    """Draw a run's figures and tables.

    Writes PNG files, CSV files and one HTML page into DIR/report.
    """
    from bqfl.launcher.research import figures
    from bqfl.launcher.research.exhibits import publish
    from bqfl.launcher.research.measured import record_folder

    record = record_folder(folder, checkpoints=30)
    systems = {record.task["strategy"]: [record]}
    exhibits = [
        *figures.draw_learning(systems),
        figures.draw_recall(record),
        *figures.draw_stake(systems),
        *figures.draw_timings(systems, model),
    ]
    settings = ", ".join(f"{key} {value}" for key, value in record.task.items() if value)
    preface = f"Model {record.model_hash[:16]}. Settings: {settings}."
    if record.unconfirmed:
        preface += f" Taken from task.toml, unconfirmed: {', '.join(record.unconfirmed)}."
    click.echo(publish(folder / "report", f"BQFL run {folder.resolve().name}", preface, exhibits))


@click.command()
@click.argument(
    "name", metavar="NAME", type=click.Choice(["paper", "accuracy", "robustness", "privacy"])
)
@click.option(
    "--out", type=PATH, default="experiments", show_default=True, help="Folder for results."
)
@click.option("--seeds", type=click.IntRange(1, 100), metavar="N", help="[default: 3; quick: 2]")
@click.option("--quick", is_flag=True, help="Short runs on the bundled sample: minutes, not hours.")
@delay_options
def experiment(name: str, out: Path, seeds: int | None, quick: bool, model: DelayModel) -> None:
    """Run a sweep, and draw its figures. Run it again to resume.

    \b
    paper       the paper's figures, for its three systems and grad
    accuracy    published figures, the best presets, and ablations
    robustness  each attack against each strategy, and other defences
    privacy     accuracy under a privacy budget, and what an update leaks
    """
    from bqfl.launcher.research.exhibits import publish
    from bqfl.launcher.research.experiments import EXPERIMENTS
    from bqfl.launcher.research.experiments.plan import Plan
    from bqfl.launcher.research.runner import run_trials

    catch_interrupts()
    plan = Plan(range(seeds or (2 if quick else 3)), quick, model)
    results = run_trials(list(EXPERIMENTS[name].plan(plan)), out / "records", click.echo)
    preface = f"Made by `bqfl experiment {name}{' --quick' * quick}`, on {os.cpu_count()} cores."
    if quick:
        preface += " These are short runs on the bundled sample of MNIST, whatever a label says."
    folder = out / (f"{name}-quick" if quick else name)
    click.echo(
        publish(folder, f"BQFL experiment: {name}", preface, EXPERIMENTS[name].show(results, plan))
    )
