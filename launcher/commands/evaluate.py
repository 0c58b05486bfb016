from pathlib import Path

import click
from click.core import ParameterSource

from bqfl.launcher.api import open_chain
from bqfl.launcher.commands.options import PATH, json_option
from bqfl.launcher.commands.tables import print_json, print_table
from bqfl.launcher.errors import UserError


@click.command()
@click.argument("path", type=PATH)
@click.option("--data", metavar="FILE", help="Labelled samples, in any form that `run` takes.")
@click.option("--label", metavar="COLUMN", help="The column of a table that holds the labels.")
@json_option
@click.option(
    "--shots",
    type=click.IntRange(1, 10**6),
    multiple=True,
    metavar="N",
    default=(10, 100, 1000, 10_000),
    show_default=True,
    help="Measurements of each input; repeatable.",
)
@click.option(
    "--noise",
    type=click.FloatRange(0, 0.75),
    multiple=True,
    metavar="P",
    default=(0.001, 0.01, 0.1),
    show_default=True,
    help="Error rate of each qubit after a two-qubit gate; repeatable.",
)
def evaluate(
    path: Path,
    data: str | None,
    label: str | None,
    as_json: bool,
    shots: tuple[int, ...],
    noise: tuple[float, ...],
) -> None:
    """Score the model on labelled samples, or with finite shots and noise.

    With --data, prints accuracy, balanced accuracy and each class's recall. Without it, draws the
    accuracy on a run's test set against shots and against noise, into PATH/evaluation.
    """
    if data is None:
        if label is not None or as_json:
            raise UserError(f"--label and --json go with --data; try --data {path / 'test.npz'}")
        return _evaluate_on_devices(path, shots, noise)
    get_source = click.get_current_context().get_parameter_source
    if any(get_source(name) is not ParameterSource.DEFAULT for name in ("shots", "noise")):
        raise UserError("--shots and --noise use the run's own test set; drop them, or drop --data")
    with open_chain(path) as chain:
        scores = chain.evaluate(data, label)
    if as_json:
        about = {"height": chain.height, "model_hash": chain.model_hash}
        return print_json(about | scores._asdict())
    click.echo(
        f"{scores.accuracy:.2%} of {scores.size:,} samples; "
        f"balanced accuracy {scores.balanced_accuracy:.2%}"
    )
    rows = ((name, f"{recall:.2%}") for name, recall in scores.recall.items())
    return print_table(("class", "recall"), rows)


def _evaluate_on_devices(folder: Path, shots: tuple[int, ...], noise: tuple[float, ...]) -> None:
    from bqfl.launcher.research.devices import evaluate_on_devices
    from bqfl.launcher.research.exhibits import publish
    from bqfl.launcher.setup.folder import RunFolder

    if not RunFolder(folder).test_path.exists():
        raise UserError(f"{folder} has no test set; give --data, or a folder made by `bqfl run`")
    with open_chain(folder) as chain:
        charts = list(
            evaluate_on_devices(chain, RunFolder(folder).test_path, shots, noise, click.echo)
        )
    preface = f"Model {chain.model_hash[:16]}, simulated by tensorcircuit."
    click.echo(publish(folder / "evaluation", "BQFL on an imperfect device", preface, charts))
