import importlib
import tempfile
from pathlib import Path

import click

import bqfl  # noqa: F401  (limits NumPy and JAX to one thread)

NAMES = (
    "engine",
    "flower",
    "commands",
    "scale",
    "faults",
    "survivors",
    "soak",
    "history",
    "observer",
    "tables",
    "reading",
    "sweeps",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all of them. docs/performance.md describes each."""
    for name in names or NAMES:
        click.echo(f"\n== {name}")
        with tempfile.TemporaryDirectory() as folder:
            for line in importlib.import_module(f"benchmarks.{name}").measure(Path(folder)):
                click.echo(line)


main()
