from collections.abc import Sequence
from pathlib import Path

import click

from launcher.audit import audit
from launcher.commands.options import PATH
from node.home import Home, find_homes


@click.command()
@click.argument("path", type=PATH)
def verify(path: Path) -> int:
    """Replay the chain from genesis, and check every block.

    Checks each signature, election, verdict, reward and vote, and aggregates the updates again.
    For a folder of homes it checks each one, and that they agree. Exits 0 only if all holds.
    """
    return print_audit(find_homes(path))


def print_audit(homes: Sequence[Home], lists_sound_homes: bool = True) -> int:
    findings = audit(homes)
    for finding in findings:
        if finding.problem:
            click.echo(f"{finding.home.path}: FAILED: {finding.problem}")
        elif lists_sound_homes:
            click.echo(f"{finding.home.path}: {finding.height} blocks hold")
    if any(finding.problem for finding in findings):
        return 1
    if len(findings) > 1:
        click.echo(f"all {len(findings)} chains are valid and agree")
    return 0
