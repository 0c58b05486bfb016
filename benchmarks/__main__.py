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
@click.argument("names", nargs=-1)
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all of them. docs/performance.md describes each.

    End with `tables FOLDER` to add the tables in that folder to scikit-learn's.
    """
    arguments = {}
    if names[-2:-1] == ("tables",) and Path(names[-1]).is_dir():
        names, arguments = names[:-1], {"tables": [Path(names[-1])]}
    if unknown := [name for name in names if name not in NAMES]:
        raise click.UsageError(f"{unknown[0]} is no folder, nor one of {', '.join(NAMES)}")
    for name in names or NAMES:
        click.echo(f"\n== {name}")
        with tempfile.TemporaryDirectory() as folder:
            benchmark = importlib.import_module(f"benchmarks.{name}")
            for line in benchmark.measure(Path(folder), *arguments.get(name, ())):
                click.echo(line)


main()
