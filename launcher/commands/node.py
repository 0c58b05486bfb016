from pathlib import Path

import click

from bqfl.launcher.commands.options import PATH, device_option
from bqfl.node.status import rebuilding
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home, find_homes
from bqfl.qnn.engine.backend import Device, use_device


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
    from bqfl.node.process.main import run_node

    run_node(Home(home), is_supervised=supervised, wait_for_all=not no_wait, compiled=compiled)


@click.command()
@click.argument("home", type=PATH)
@click.option("--undo", is_flag=True, help="Put the old store back. HOME may be a folder of homes.")
def rebuild(home: Path, undo: bool) -> None:
    """Replace a damaged, lost or forked store with an empty one.

    At its next start the node fetches the chain from its peers. It no longer knows what it has
    signed, so it is muted: it signs nothing until the others have passed any height where it might
    have. Rebuild one home at a time. The old store is kept beside the new one.
    """
    if undo:
        for each, old in rebuilding.undo_rebuilds(find_homes(home)).items():
            more = " It is muted too." if read_report(each).muted else ""
            click.echo(f"{each.path} has its store back, from {old.name}.{more}")
        return
    aside = rebuilding.rebuild(Home(home))
    kept = f" The old store is in {aside}." if aside else ""
    click.echo(f"Start it with `bqfl node {home}`.{kept}")


@click.command()
@click.argument("path", type=PATH)
def unmute(path: Path) -> None:
    """Let muted members sign again, at your own risk.

    A muted member has forgotten what it signed, and gets its vote back by itself while the others
    make a quorum. This is the last resort when they do not. The member may then contradict
    itself, and be slashed, and the chain may fork from blocks that only a lost or absent home
    holds. A privacy budget may be spent twice. Run all the nodes first, so that they fetch every
    block that is left, then stop the muted ones.
    """
    for home in rebuilding.unmute(find_homes(path)):
        click.echo(f"{home.path} will sign again when it starts")
    click.echo(f"The risk: {rebuilding.UNMUTE_RISK}.")
