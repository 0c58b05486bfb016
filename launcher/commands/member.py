from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click
from msgspec.structs import replace

from bqfl.launcher.commands.options import FILE, PATH
from bqfl.launcher.deploy.parties import Card, load_card
from bqfl.launcher.deploy.party import read_tip
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.changes import approve
from bqfl.launcher.setup.hosts import parse_addresses
from bqfl.launcher.setup.members import make_member
from bqfl.ledger.records import Approval, Transfer
from bqfl.ledger.state import Chain
from bqfl.ledger.transactions.membership import get_members_after
from bqfl.ledger.transactions.stake import check_transfer
from bqfl.node.errors import NodeError
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.report import describe_change
from bqfl.node.storage.files import write_toml
from bqfl.node.storage.home import Home, find_homes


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
    _approve(path, load_card(card), replacing)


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
    chain = read_tip(path)
    added = make_member(card.applicant, len(chain.genesis.members)) if card else None
    change = Approval(chain.state.epoch, added, removed)
    is_made = _is_made(chain, change)
    if not is_made:
        get_members_after(chain, chain.state.members, change)
    for home in find_homes(path):
        settings = home.read_settings()
        if card and card.name != settings.name:
            own = {settings.name: settings.advertise} if settings.advertise else {}
            parse_addresses(own | {card.name: card.address})
            home.write_settings(replace(settings, peers=settings.peers | {card.name: card.address}))
    if is_made:
        click.echo("a quorum has made that change already; the member's address is noted")
    else:
        stand_behind(find_homes(path), chain, change)


def _is_made(chain: Chain, change: Approval) -> bool:
    """One who approves a newcomer after the quorum has still needs its address."""
    if not (change.add and (present := chain.admitted.get(change.add.name))):
        return False
    is_removed = change.remove == present.name or change.remove not in chain.admitted
    return is_removed and replace(present, stake=change.add.stake) == change.add


def stand_behind(homes: Sequence[Home], chain: Chain, change: Approval) -> None:
    """A home stands behind one change at a time, so this says which one it gives up."""
    for home in homes:
        with suppress(NodeError):  # a damaged one is simply replaced
            earlier = home.read_approval()
            if earlier and earlier != change and earlier.epoch == change.epoch:
                click.echo(f"{home.path} no longer approves: {describe_change(earlier)}")
        approve(home, change)
    click.echo(f"approved: {describe_change(change)}; it takes {chain.quorum} approvals")


@click.command()
@click.argument("home", type=PATH)
@click.argument("to")
@click.argument("amount", type=click.IntRange(1, 2**48))
def transfer(home: Path, to: str, amount: int) -> None:
    """Send AMOUNT of this home's stake to the member TO.

    The node signs the transfer, now or when it next runs, and a block carries it out.
    """
    source = Home(home)
    name = source.read_settings().name
    with StoredChain(source) as stored:
        chain = stored.get_tip()
    order = Transfer(chain.state.transfers_made.get(name, 0), to, amount)
    check_transfer(chain, name, order)
    if (pending := source.read_transfer()) and pending.sequence == order.sequence:
        raise UserError(
            f"the transfer of {pending.amount} to {pending.to} is not in a block yet; "
            f"wait for it, or delete {source.transfer_path} to give it up"
        )
    write_toml(source.transfer_path, order)
    click.echo(f"{name} will send {amount} of its {chain.members[name].stake} to {to}")
