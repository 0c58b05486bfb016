"""`python -m bqfl.node.sim FIRST [COUNT]` runs storms. A failing seed replays exactly."""

import sys

import click

from bqfl.node.sim.checker import InvariantViolation
from bqfl.node.sim.storm import run_storm


@click.command()
@click.argument("first", type=int)
@click.argument("count", type=int, default=1)
def main(first: int, count: int) -> None:
    """Run the storms of COUNT seeds, starting at FIRST."""
    failed = blocks = 0
    for seed in range(first, first + count):
        try:
            blocks += run_storm(seed).chain.state.height
        except InvariantViolation as broken:
            failed += 1
            click.echo(f"seed {seed}: {broken}")
        except Exception as error:
            error.add_note(f"in the storm of seed {seed}")
            raise
    click.echo(f"{count} seeds from {first}: {failed} failed, {blocks} blocks committed")
    sys.exit(bool(failed))


main()
