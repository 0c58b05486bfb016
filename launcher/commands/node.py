import time
from pathlib import Path

import click

from launcher.commands.options import PATH, device_option
from node.home import Home
from node.store import Store
from qnn.backend import Device, use_device


@click.command()
@click.argument("home", type=PATH)
@click.option("--no-wait", is_flag=True, help="Let block 1 begin without members that are absent.")
@device_option
@click.option("--supervised", is_flag=True, hidden=True)
@click.option("--compiled", type=PATH, hidden=True)
def node(
    home: Path, no_wait: bool, device: Device, supervised: bool, compiled: Path | None
) -> None:
    """Run one node in the foreground, until it is stopped.

    Nodes may start in any order. One that was down catches up by itself, and can rejoin a
    `bqfl run` in progress. After the last round it goes on serving blocks to its peers.
    """
    use_device(device)
    from node.main import run_node

    run_node(Home(home), is_supervised=supervised, wait_for_all=not no_wait, compiled=compiled)


@click.command()
@click.argument("home", type=PATH)
def rebuild(home: Path) -> None:
    """Replace a damaged, lost or outdated store with an empty one.

    At its next start the node fetches the chain from its peers. It no longer knows what it has
    signed, so it signs nothing until the others have passed any height where it might have. The
    old store is kept beside the new one.
    """
    target = Home(home)
    target.read_settings()
    genesis = target.read_genesis()
    with target.lock():
        aside = home / f"old-store-{time.strftime('%Y%m%d-%H%M%S')}"
        for file in sorted(home.glob(f"{target.store_path.name}*")):
            aside.mkdir(exist_ok=True)
            file.rename(aside / file.name)
        Store.create(target.store_path, genesis, silent_through=None)
    kept = f" The old store is in {aside}." if aside.exists() else ""
    click.echo(f"Start it with `bqfl node {home}`.{kept}")
