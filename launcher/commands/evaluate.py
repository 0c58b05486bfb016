from pathlib import Path

import click
from click.core import ParameterSource

from bqfl.launcher.api import OpenChain, open_chain
from bqfl.launcher.commands.held_out import held_out_options, show_training
from bqfl.launcher.commands.options import PATH, height_option, json_option, task_number_option
from bqfl.launcher.commands.tables import print_json, print_table
from bqfl.launcher.errors import UserError
from bqfl.launcher.scoring import describe_accuracies
from bqfl.qnn.scores import Scores


@click.command()
@click.argument("path", type=PATH)
@held_out_options
@task_number_option
@height_option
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
    alone: bool | None,
    task: int | None,
    height: int | None,
    as_json: bool,
    shots: tuple[int, ...],
    noise: tuple[float, ...],
) -> None:
    """Score the model on labelled samples, or with finite shots and noise.

    With --data, prints accuracy and balanced accuracy beside what guessing gets, and each class's
    recall. On a worker's home it also shows what training alone on that worker's samples gets.

    Without --data, draws the accuracy on a run's test set against shots and against noise, into
    PATH/evaluation.
    """
    if data is None:
        if label is not None or as_json or alone:
            raise UserError("--label, --alone and --json go with --data; add --data FILE")
        return _evaluate_on_devices(path, task, height, shots, noise)
    get_source = click.get_current_context().get_parameter_source
    if any(get_source(name) is not ParameterSource.DEFAULT for name in ("shots", "noise")):
        raise UserError("--shots and --noise use the run's own test set; drop them, or drop --data")
    with open_chain(path, task, height) as chain:
        if alone is None:
            alone = not as_json and chain.stored.has_own_shard
        return _evaluate_on_data(chain, data, label, alone, as_json)


def _evaluate_on_data(
    chain: OpenChain, data: str, label: str | None, is_compared: bool, as_json: bool
) -> None:
    from bqfl.launcher.alone import Alone
    from bqfl.launcher.labelled import describe_overlap, read_held_out

    stored = chain.stored
    alone = Alone(stored, chain.height) if is_compared else None
    samples, classifier = read_held_out(data, label, stored), stored.classifier
    if warning := describe_overlap(samples, stored):
        click.echo(f"warning: {warning}", err=True)
    scores = classifier.score(chain.parameters, classifier.encode_samples(samples))
    result: dict[str, object] = {
        "task": chain.task,
        "height": chain.height,
        "model_hash": chain.model_hash,
    }
    result |= scores.get_figures()
    columns = {"recall": scores}
    if not as_json:
        click.echo(_summarise(scores))  # at once, since training alone may take long
    if alone:
        with show_training(alone.rounds) as on_round:
            baseline = alone.score(samples, on_round)
        columns = {"recall": scores, "recall alone": baseline}
        about = {"worker": alone.worker, "shard_size": alone.shard_size, "rounds": alone.rounds}
        result["alone"] = about | baseline.get_figures()
        if not as_json:
            click.echo(f"{alone.describe()}: {_summarise(baseline)}")
    if as_json:
        return print_json(result)
    sizes = {row["class"]: f"{row['size']:,}" for row in scores.by_class}
    rows = (
        (name, *(f"{each.recall[name]:.2%}" for each in columns.values()), size)
        for name, size in sizes.items()
    )
    return print_table(("class", *columns, "samples"), rows)


def _summarise(scores: Scores) -> str:
    return f"{scores.size:,} samples; {describe_accuracies(scores)}"


def _evaluate_on_devices(
    folder: Path,
    task: int | None,
    height: int | None,
    shots: tuple[int, ...],
    noise: tuple[float, ...],
) -> None:
    from bqfl.launcher.research.devices import evaluate_on_devices
    from bqfl.launcher.research.exhibits import publish
    from bqfl.launcher.setup.folder import RunFolder

    if not RunFolder(folder).test_path.exists():
        raise UserError(f"{folder} has no test set; give --data, or a folder made by `bqfl run`")
    with open_chain(folder, task, height) as chain:
        charts = list(
            evaluate_on_devices(
                chain, RunFolder(folder).for_task(chain.task).test_path, shots, noise, click.echo
            )
        )
    preface = f"Model {chain.model_hash[:16]}, simulated by tensorcircuit."
    click.echo(publish(folder / "evaluation", "BQFL on an imperfect device", preface, charts))
