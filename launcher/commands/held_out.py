"""What `evaluate` and `report` share: a party's own test samples, and training alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from bqfl.launcher.commands.options import Command


def held_out_options(command: Command) -> Command:
    """Passes the command `data`, `label` and `alone`, which is None if the user did not say."""
    for option in (
        click.option(
            "--alone/--no-alone",
            default=None,
            help="Also train on this worker's samples alone, to compare.  "
            "[default: with --data on a worker's home, unless printing JSON]",
        ),
        click.option("--label", metavar="COLUMN", help="The table's column of labels."),
        click.option(
            "--data", metavar="FILE", help="Held-out samples, in a form that `run` takes."
        ),
    ):
        command = option(command)
    return command


@contextmanager
def show_training(rounds: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each round."""
    label = "training alone (--no-alone skips this)"
    with click.progressbar(length=rounds, label=label, file=sys.stderr) as bar:
        yield lambda: bar.update(1)
