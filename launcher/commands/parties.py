from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from bqfl.launcher.commands.decisions import print_decisions
from bqfl.launcher.commands.options import FILE, PATH, give_up_privacy_option, task_options
from bqfl.launcher.commands.own_data import code_options, source_options
from bqfl.launcher.deploy.handover import SharedTask
from bqfl.launcher.deploy.invitations import Invitation, load_invitation
from bqfl.launcher.deploy.joining import join_again, join_first
from bqfl.launcher.deploy.parties import Card, load_card
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.deploy.shards import Source
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.hosts import get_bind, parse_addresses
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import Name
from bqfl.ledger.keys import Identity
from bqfl.ledger.members import Role
from bqfl.ledger.proofs import MemberHistory
from bqfl.node.net.addresses import parse_peer_address
from bqfl.node.storage.files import write_toml
from bqfl.node.storage.home import Home, Settings

NOT_FOR_PARTIES = "workers", "miners", "observe", "split", "classes_per_worker", "alpha", "attack"

out_option = click.option("--out", type=PATH, required=True, help="The invitation to write.")


@click.command()
@click.argument("home", type=PATH)
@click.option("--address", metavar="HOST:PORT", required=True, help="Where others can reach it.")
@click.option("--role", type=click.Choice(get_args(Role)), default="worker", show_default=True)
@click.option("--name", help="Its name on the chain.  [default: the folder's name]")
@click.option("--bind", metavar="HOST:PORT", help="Where it listens.  [default: every interface]")
def card(home: Path, address: str, role: Role, name: str | None, bind: str | None) -> None:
    """Make your own keys in a new HOME, and a card to hand over.

    This is step 1 for parties who do not trust each other. Then one of you runs `bqfl genesis`
    on all the cards, and each runs `bqfl join`. No private key or sample leaves its machine.
    """
    name = name or home.resolve().name
    try:
        msgspec.convert(name, Name)
    except msgspec.ValidationError as error:
        cure = "give a --name of up to 40 small letters, digits and hyphens"
        raise UserError(f"{name!r} cannot be a member's name; {cure}") from error
    if home.exists() and any(home.iterdir()):
        raise UserError(f"{home} is not empty; choose a new folder")
    advertised, identity = parse_peer_address(name, address), Identity.generate()
    settings = Settings(
        name=name, role=role, bind=bind or get_bind(advertised), advertise=str(advertised)
    )
    Home(home).create(settings, identity)
    path = home / f"{name}.card"
    write_toml(path, Card(1, name, role, str(advertised), identity.signing_key, identity.link_key))
    click.echo(f"hand over {path}; its signing key begins {identity.signing_key.hex()[:8]}")


@click.command()
@click.argument("cards", type=FILE, nargs=-1, required=True)
@out_option
@task_options(without=NOT_FOR_PARTIES)
def genesis(given: dict[str, Any], cards: tuple[Path, ...], out: Path) -> None:
    """Build genesis from everyone's cards, as an invitation.

    --data names data that all may see. It supplies the classes, the small reference set on which
    validators check updates, and a table's levels and quantiles.
    """
    members = [load_card(path) for path in cards]
    addresses = parse_addresses({member.name: member.address for member in members})
    workers = max(1, sum(member.role == "worker" for member in members))
    task_setup = TaskSetup(resolve(given | {"workers": workers}), tell=print_decisions)
    made = task_setup.make_genesis(member.applicant for member in members)
    task, texts = (
        SharedTask(made.plan, task_setup.reference),
        {n: str(a) for n, a in addresses.items()},
    )
    Invitation(MemberHistory(made), {1: task}, texts).save(out)
    click.echo(
        f"{out} holds {len(task.reference.labels):,} samples from {task_setup.task.data}, which "
        "every member can read"
    )
    click.echo(f"send {out} to every member\nfingerprint {made.hash.hex()}")


@click.command()
@click.argument("home", type=PATH)
@out_option
def invite(home: Path, out: Path) -> None:
    """Write an invitation, for a newcomer or a long-absent member to `bqfl join` with."""
    party = Party(home)
    party.make_invitation().save(out)
    click.echo(f"send {out} to the newcomer\nfingerprint {party.genesis.hash.hex()}")


@click.command()
@click.argument("home", type=PATH)
@click.argument("invitation", type=FILE)
@source_options
@code_options
@give_up_privacy_option
def join(
    home: Path,
    invitation: Path,
    source: Source | None,
    code: dict[str, Path],
    give_up_privacy: bool,
) -> None:
    """Give a HOME made by `bqfl card` its chain and its data.

    Compare the fingerprint with every other member, by a way that you trust, before you start.
    A home that has joined already learns the present members, their addresses and the task.
    """
    target, offer = Home(home), load_invitation(invitation)
    settings, identity = target.read_settings(), target.read_identity()
    if target.genesis_path.exists():
        lines = join_again(Party(home), offer, source, code, give_up_privacy)
    elif target.log_path.exists():
        raise UserError(f"{home} has run already, but lost its genesis; copy a member's into it")
    else:
        lines = join_first(target, offer, source, code, give_up_privacy)
    click.echo("\n".join([*lines, f"fingerprint {offer.genesis.hash.hex()}"]))
    own = settings.name, settings.role, identity.signing_key, identity.link_key
    members = offer.history.latest.state.members
    if own not in [(m.name, m.role, m.signing_key, m.link_key) for m in members]:
        click.echo("your card is not a member's: a quorum must admit it with `bqfl member add`")
    if not target.get_pid():
        click.echo(f"next: `bqfl node {home}`")
