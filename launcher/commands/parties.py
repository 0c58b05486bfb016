from pathlib import Path
from typing import Any, get_args

import click
import msgspec
import numpy as np
from msgspec.structs import replace

from bqfl.launcher.commands.options import FILE, PATH, task_options
from bqfl.launcher.deploy.parties import Card, Invitation, load_card, load_invitation
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.folder import populate_home
from bqfl.launcher.setup.hosts import get_bind, parse_addresses
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import Name
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.keys import Identity
from bqfl.ledger.members import Role
from bqfl.node.net.addresses import parse_peer_address
from bqfl.node.storage.files import write_toml
from bqfl.node.storage.home import Home, Settings
from bqfl.node.storage.task_files import get_spec, read_circuit
from bqfl.qnn.data.published import NAMES, load_published
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.splits import hold_out_reference
from bqfl.qnn.spec import Quantum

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
@task_options(
    without=("workers", "miners", "observe", "split", "classes_per_worker", "alpha", "attack")
)
def genesis(given: dict[str, Any], cards: tuple[Path, ...], out: Path) -> None:
    """Build genesis from everyone's cards, as an invitation.

    --data names data that all may see. It supplies the classes, and the small reference set on
    which validators check updates.
    """
    members = [load_card(path) for path in cards]
    addresses = parse_addresses({member.name: member.address for member in members})
    task_setup = TaskSetup(resolve(given))
    made = task_setup.make_genesis(member.applicant for member in members)
    Invitation(made, task_setup.reference, {name: str(a) for name, a in addresses.items()}).save(
        out
    )
    click.echo(f"send {out} to every member\nfingerprint {made.hash.hex()}")


@click.command()
@click.argument("home", type=PATH)
@out_option
def invite(home: Path, out: Path) -> None:
    """Write an invitation, for a newcomer to `bqfl join` with."""
    source = Home(home)
    settings, made = source.read_settings(), source.read_genesis()
    addresses = settings.peers | ({settings.name: settings.advertise} if settings.advertise else {})
    Invitation(made, source.read_reference(made.task), addresses).save(out)
    click.echo(f"send {out} to the newcomer\nfingerprint {made.hash.hex()}")


@click.command()
@click.argument("home", type=PATH)
@click.argument("invitation", type=FILE)
@click.option("--data", help="A worker's own samples: a data set's name, or a path.")
@click.option("--classes", metavar="NAME,...", help="Use only these classes of it.")
@click.option("--label", metavar="COLUMN", help="The column of a table that holds the labels.")
@click.option("--circuit", type=FILE, help="Your copy of the task's own circuit, if it has one.")
def join(
    home: Path,
    invitation: Path,
    data: str | None,
    classes: str | None,
    label: str | None,
    circuit: Path | None,
) -> None:
    """Give a HOME made by `bqfl card` its genesis and its data.

    Compare the fingerprint with every other member, by a way that you trust, before you start.
    """
    target = Home(home)
    settings, identity = target.read_settings(), target.read_identity()
    if target.genesis_path.exists() or target.log_path.exists():
        raise UserError(f"{home} has joined a chain already; make a new home with `bqfl card`")
    if (settings.role == "worker") != (data is not None):
        raise UserError("a worker trains on its own samples and a miner has none; check --data")
    made, reference, addresses = load_invitation(invitation)
    spec = get_spec(made.task)
    if isinstance(spec.network, Quantum) and spec.network.source and not circuit:
        raise UserError("the task has a circuit of its own; read it, then give it with --circuit")
    code = read_circuit(circuit, spec) if circuit else None
    shard = _load_shard(data, label, classes, made, reference) if data else None
    peers = {name: address for name, address in addresses.items() if name != settings.name}
    parse_addresses(peers | {settings.name: settings.advertise})
    target.write_settings(replace(settings, peers=peers))
    target.store_path.unlink(missing_ok=True)  # from a join that was cut short
    populate_home(target, made, reference, shard, code)
    click.echo(f"fingerprint {made.hash.hex()}")
    own = settings.name, settings.role, identity.signing_key, identity.link_key
    if own not in [(m.name, m.role, m.signing_key, m.link_key) for m in made.members]:
        click.echo("your card is not in genesis: a quorum must admit it with `bqfl member add`")
    click.echo(f"next: `bqfl node {home}`")


def _load_shard(
    data: str, label: str | None, wanted: str | None, made: Genesis, reference: Samples
) -> Samples:
    from bqfl.qnn.data.files import read_file
    from bqfl.qnn.data.raw import conform, to_samples

    spec, shape = get_spec(made.task), reference.inputs.shape[1:]
    if data.lower() in NAMES:
        dataset = load_published(data.lower(), len(spec.classes))
        if (dataset.classes, dataset.train.inputs.shape[1:]) != (spec.classes, shape):
            raise UserError(f"{data} does not have the task's classes, {', '.join(spec.classes)}")
        _, samples = hold_out_reference(dataset.train, made.task.seed)
    else:
        raw = read_file(Path(data), label, shape, spec.inputs.columns)
        samples = to_samples(conform(raw, shape, spec.inputs.columns), spec.classes)
    names = [name.strip() for name in wanted.split(",")] if wanted else spec.classes
    if unknown := sorted(set(names) - set(spec.classes)):
        raise UserError(f"there is no class {unknown[0]}; choose from {', '.join(spec.classes)}")
    shard = samples.take(np.isin(samples.labels, [spec.classes.index(name) for name in names]))
    if not len(shard.labels):
        raise UserError(f"{data} has no samples of those classes; check --classes")
    return shard
