from pathlib import Path

import click
from msgspec.structs import replace

from launcher.blueprint import get_first_stake
from launcher.chains import StoredChain
from launcher.commands.options import FILE, PATH
from launcher.hosts import parse_addresses
from launcher.parties import Card
from ledger.members import Member
from ledger.membership import get_members_after
from ledger.records import Approval
from node.files import read_toml, write_toml
from node.home import find_homes
from node.report import describe_change


@click.group()
def member() -> None:
    """Approve a change of members on a running chain.

    A change takes effect once a quorum of members has approved it, each on its own home. A home
    stands behind one change at a time, and `bqfl status` shows the approvals so far.
    """


@member.command()
@click.argument("path", type=PATH)
@click.argument("card", type=FILE)
@click.option("--replacing", metavar="NAME", help="Remove this member in the same step.")
def add(path: Path, card: Path, replacing: str | None) -> None:
    """Approve admitting the holder of CARD."""
    _approve(path, read_toml(card, Card), replacing)


@member.command()
@click.argument("path", type=PATH)
@click.argument("name")
def remove(path: Path, name: str) -> None:
    """Approve removing a member, such as one whose key is lost or stolen."""
    _approve(path, None, name)


@member.command()
@click.argument("path", type=PATH)
def withdraw(path: Path) -> None:
    """Stop offering your approval. One that a peer has kept stays valid until members change."""
    for home in find_homes(path):
        home.approval_path.unlink(missing_ok=True)


def _approve(path: Path, card: Card | None, removed: str | None) -> None:
    with StoredChain.longest(path) as stored:
        chain = stored.get_tip()
    stake = get_first_stake(len(chain.genesis.members))
    change = Approval(chain.state.epoch, Member(*card.applicant, stake) if card else None, removed)
    get_members_after(chain, chain.state.members, change)
    for home in find_homes(path):
        settings = home.read_settings()
        if card and card.name != settings.name:
            own = {settings.name: settings.advertise} if settings.advertise else {}
            parse_addresses(own | {card.name: card.address})
            home.write_settings(replace(settings, peers=settings.peers | {card.name: card.address}))
        write_toml(home.approval_path, change)
    click.echo(f"approved: {describe_change(change)}; it takes {chain.quorum} approvals")
