import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bqfl.launcher.commands.options import FILE, PATH, Command, device_option
from bqfl.launcher.local.interrupts import catch_interrupts
from bqfl.qnn.engine.backend import Device

if TYPE_CHECKING:
    from bqfl.launcher.research.runner import Resources


def sweep_options(command: Command) -> Command:
    """Passes the command `resources`, and says how to resume it after Ctrl-C."""

    @click.option(
        "--scheduler", metavar="ADDRESS", help="Of a Dask cluster.  [default: this machine]"
    )
    @click.option(
        "--jobs", type=click.IntRange(1), metavar="N", help="Runs at once.  [default: one a core]"
    )
    @device_option
    @functools.wraps(command)
    def with_resources(
        scheduler: str | None, jobs: int | None, device: Device, **arguments: Any
    ) -> Any:
        catch_interrupts()
        try:
            from bqfl.launcher.research.runner import Resources

            return command(resources=Resources(scheduler, jobs, device), **arguments)
        except KeyboardInterrupt:
            click.echo("stopped; finished runs are kept, and the same command resumes")
            return 130

    return with_resources


@click.command()
@click.argument("file", type=FILE)
@click.option("--out", type=PATH, help="Folder for results.  [default: sweeps/FILE's name]")
@sweep_options
def sweep(file: Path, out: Path | None, resources: Resources) -> int:
    """Run a grid of settings and seeds, and tabulate and plot the results.

    Run it again to resume. FILE is TOML: fixed settings as in `bqfl run --config`, then the grid.

    \b
      rounds = 100
      seeds = 3
      [grid]
      layers = [4, 16]
      learning-rate = [0.01, 0.03, 0.1]
    """
    from bqfl.launcher.research.sweeps.api import get_default_folder, run_sweep
    from bqfl.launcher.research.sweeps.reading import read_grid

    result = run_sweep(read_grid(file, {}), out or get_default_folder(file), resources, click.echo)
    click.echo(f"\n{result}\n\n{result.report}")
    for caveat in result.caveats:
        click.echo(f"warning: {caveat}", err=True)
    return int(any(row["error"] for row in result.runs))
