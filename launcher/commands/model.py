import itertools
from pathlib import Path

import click

from bqfl.launcher.api import open_chain
from bqfl.launcher.commands.options import PATH, height_option, json_option, task_number_option
from bqfl.launcher.commands.tables import print_json, print_table

_RUNNERS_UP = 2


@click.command()
@click.argument("path", type=PATH)
@click.argument("file", type=PATH)
@task_number_option
@height_option
@json_option
def predict(path: Path, file: Path, task: int | None, height: int | None, as_json: bool) -> None:
    """Classify FILE with the chain's latest model, or an earlier one.

    FILE is an image, a folder of images, a table, or an .npz, .npy or IDX file.
    """
    from bqfl.qnn.prediction import rank

    with open_chain(path, task, height) as chain:
        raw = chain.read(file)
        rankings = rank(chain.classes, chain.predict(raw).probabilities)
    for warning in raw.warnings:
        click.echo(f"warning: {warning}", err=True)
    if as_json:
        predictions = [
            {
                "input": raw.locate(index),
                "label": ranks[0].label,
                "ranking": [r._asdict() for r in ranks],
            }
            for index, ranks in enumerate(rankings)
        ]
        print_json(
            {
                "task": chain.task,
                "height": chain.height,
                "model_hash": chain.model_hash,
                "predictions": predictions,
            }
        )
        return
    print_table(
        ("input", "class", "chance", "then"),
        (
            (
                *(raw.locate(index), best.label, f"{best.probability:.1%}"),
                ", ".join(
                    f"{r.label} ({r.probability:.1%})" for r in itertools.islice(rest, _RUNNERS_UP)
                ),
            )
            for index, (best, *rest) in enumerate(rankings)
        ),
    )


@click.command()
@click.argument("path", type=PATH)
@click.option("--out", type=PATH, required=True, help="FILE.npz for arrays, or FILE.qasm.")
@click.option("--worker", metavar="NAME", help="Whose circuit to write, for an inf model.")
@task_number_option
@height_option
def export(path: Path, out: Path, worker: str | None, task: int | None, height: int | None) -> None:
    """Write the model's parameters, or its circuit as OpenQASM 2.

    Every home at the same height writes the same bytes.
    """
    with open_chain(path, task, height) as chain:
        chain.export(out, worker)
    click.echo(
        f"wrote {out}: model {chain.model_hash[:16]} of task {chain.task}, at height {chain.height}"
    )
