"""A run's folder: the task, the test set, and a home for each node."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from launcher.blueprint import Applicant, Blueprint
from launcher.errors import UserError
from launcher.hosts import HTTP, get_bind
from launcher.task import Task, get_attacks, get_flag, get_roles, read_config, resolve, to_settings
from ledger.genesis import Genesis
from ledger.keys import Identity
from node.files import write_toml
from node.home import Home, Settings
from node.net.addresses import Address
from node.store import Store
from qnn.data.samples import Samples

# What `create` writes. A home that has run also has a log, so it never passes for a leftover.
_CREATED = (
    *("being-created", "task.toml", "test.npz", "node.toml", "secret.key"),
    *("genesis.msgpack", "reference.npz", "shard.npz", "chain.sqlite", "circuit.py"),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def task_path(self) -> Path:
        """Written last, so a folder that has it is complete."""
        return self.path / "task.toml"

    @property
    def test_path(self) -> Path:
        return self.path / "test.npz"

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    def get_task(self, given: Mapping[str, Any]) -> Task:
        return self.read_task(given) if self.task_path.exists() else resolve(given)

    def read_task(self, given: Mapping[str, Any]) -> Task:
        """The stored task, provided that nothing in `given` contradicts it."""
        task = resolve(read_config(self.task_path))
        differences = [
            f"{get_flag(field)} {getattr(task, field)}, not {value}"
            for field, value in given.items()
            if getattr(task, field) != value
        ]
        if differences:
            raise UserError(
                f"{self.path} holds another task ({'; '.join(differences)}); "
                "choose another folder, or leave those settings out to resume it"
            )
        return task

    def create(self, task: Task, addresses: Mapping[str, Address], http: Address = HTTP) -> Genesis:
        """Checks everything before it writes anything."""
        leftovers = self._get_leftovers()
        blueprint = Blueprint(task)
        shards, roles, attacks = blueprint.deal_shards(), get_roles(task), get_attacks(task)
        identities = {name: Identity.generate() for name in roles}
        genesis = blueprint.make_genesis(
            Applicant(name, roles[name], identity.signing_key, identity.link_key)
            for name, identity in identities.items()
        )

        self.path.mkdir(parents=True, exist_ok=True)
        for leftover in leftovers:
            leftover.unlink()
        self._marker_path.touch()
        for name, role in roles.items():
            home = Home(self.path / name)
            settings = Settings(
                name=name, role=role, bind="", attack=str(attacks.get(name, "")), http=str(http)
            )
            home.create(with_addresses(settings, addresses), identities[name])
            furnish(home, genesis, blueprint.reference, shards.get(name), blueprint.code)
            if role == "observer":
                blueprint.dataset.test.save(home.test_path)
        blueprint.dataset.test.save(self.test_path)
        write_toml(self.task_path, to_settings(blueprint.task))
        self._marker_path.unlink()
        return genesis

    @property
    def _marker_path(self) -> Path:
        return self.path / ".being-created"

    def _get_leftovers(self) -> list[Path]:
        """The files of a `create` that was cut short. Any other file is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; name a folder")
        files = (path for path in self.path.rglob("*") if not path.is_dir())
        if self._marker_path.exists():
            found = list(files)
            if all(path.name.strip(".").startswith(_CREATED) for path in found):
                return found
        elif next(files, None) is None:
            return []
        raise UserError(f"{self.path} is not empty; choose a new or empty folder")


def with_addresses(settings: Settings, addresses: Mapping[str, Address]) -> Settings:
    own = addresses[settings.name]
    peers = {name: str(address) for name, address in addresses.items() if name != settings.name}
    return replace(settings, bind=get_bind(own), advertise=str(own), peers=peers)


def furnish(
    home: Home, genesis: Genesis, reference: Samples, shard: Samples | None, code: bytes | None
) -> None:
    if code:
        home.circuit_path.write_bytes(code)
    reference.save(home.reference_path)
    if shard is not None:
        shard.save(home.shard_path)
    Store.create(home.store_path, genesis)
    home.write_genesis(genesis)


def get_next_folder() -> Path:
    """runs/1, then runs/2, and so on."""
    taken = [int(path.name) for path in Path("runs").glob("*") if path.name.isdecimal()]
    return Path("runs", str(max(taken, default=0) + 1))
