"""A run's folder: the task, the test set, and a home for each node."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.hosts import HTTP, get_bind
from bqfl.launcher.setup.record import Setup, read_copy, read_record, read_setup, write_record
from bqfl.launcher.setup.settings import (
    TaskSettings,
    get_attacks,
    get_roles,
    read_config,
    resolve,
    to_settings,
)
from bqfl.launcher.setup.task_setup import Applicant, TaskSetup
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.keys import Identity
from bqfl.node.errors import NodeError
from bqfl.node.net.addresses import Address
from bqfl.node.storage.files import sync
from bqfl.node.storage.home import Home, Settings, find_homes
from bqfl.node.storage.store import Store
from bqfl.qnn.data.samples import Samples

# What `create` writes. A home that has run also has a log, so it never passes for a leftover.
_CREATED = (
    *("task.toml", "test.npz", "node.toml", "secret.key"),
    *("genesis.msgpack", "reference.npz", "shard.npz", "chain.sqlite", "circuit.py"),
    *("setup.msgpack", "stack.yml", "seed-volumes.sh"),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def task_path(self) -> Path:
        """Written last, so a folder that has it is complete."""
        return self.path / "task.toml"

    @property
    def record_path(self) -> Path:
        return self.path / "setup.msgpack"

    @property
    def test_path(self) -> Path:
        return self.path / "test.npz"

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    @property
    def is_set_up(self) -> bool:
        is_recorded = self.record_path.exists() and not self._marker_path.exists()
        return self.task_path.exists() or is_recorded

    def get_task(self, given: Mapping[str, Any]) -> TaskSettings:
        if self.is_set_up:
            return self.read_setup(given).task
        if self._marker_path.exists() and not given:  # resumes a set-up that was cut short
            given = read_config(self._marker_path)
        return resolve(given)

    def read_setup(self, given: Mapping[str, Any] | None = None) -> Setup:
        """Provided that neither task.toml nor `given` contradicts it."""
        setup = read_setup(self.read_genesis(), self.record_path, self.task_path)
        if differences := setup.get_differences(given or {}):
            raise UserError(
                f"{self.path} holds another task ({'; '.join(differences)}); "
                "choose another folder, or leave those settings out to resume it"
            )
        return setup

    def read_genesis(self) -> Genesis:
        """One damaged home does not stop a run."""
        *homes, last = find_homes(self.path)
        for home in homes:
            with suppress(NodeError):
                return home.read_genesis()
        return last.read_genesis()

    def get_label(self, genesis: Genesis) -> str | None:
        """The task's --label, if this is the folder of that chain's run."""
        with suppress(UserError, NodeError):
            if self.test_path.exists():
                settings = read_record(self.record_path, genesis) or read_copy(self.task_path)
                return str(settings.get("label", "")) or None
        return None

    def create(
        self,
        task: TaskSettings,
        addresses: Mapping[str, Address],
        http: Address = HTTP,
        extras: Mapping[str, str] | None = None,
    ) -> Genesis:
        """Checks everything before it writes anything. `extras` are more files, by name.

        The marker holds the task, and becomes task.toml in the last step. So wherever this is cut
        short, the folder is either complete or known to hold nothing of value.
        """
        leftovers = self._get_leftovers()
        task_setup = TaskSetup(task)
        shards, roles, attacks = task_setup.deal_shards(), get_roles(task), get_attacks(task)
        identities = {name: Identity.generate() for name in roles}
        genesis = task_setup.make_genesis(
            Applicant(name, roles[name], identity.signing_key, identity.link_key)
            for name, identity in identities.items()
        )

        self.path.mkdir(parents=True, exist_ok=True)
        for leftover in leftovers:
            leftover.unlink()
        self._marker_path.write_bytes(msgspec.toml.encode(to_settings(task_setup.task)))
        for name, role in roles.items():
            home = Home(self.path / name)
            settings = Settings(
                name=name, role=role, bind="", attack=str(attacks.get(name, "")), http=str(http)
            )
            home.create(with_addresses(settings, addresses), identities[name])
            populate_home(home, genesis, task_setup.reference, shards.get(name), task_setup.code)
            if role == "observer":
                task_setup.dataset.test.save(home.test_path)
        task_setup.dataset.test.save(self.test_path)
        for name, text in (extras or {}).items():
            (self.path / name).write_text(text)
        write_record(self.record_path, genesis, to_settings(task_setup.task))
        for path in (*self.path.rglob("*"), self.path):
            sync(path)
        self._marker_path.replace(self.task_path)
        sync(self.path)
        return genesis

    @property
    def _marker_path(self) -> Path:
        return self.path / ".being-created"

    def _get_leftovers(self) -> list[Path]:
        """The files of a `create` that was cut short. Any other file is refused."""
        files = (path for path in self.path.rglob("*") if not path.is_dir())
        if self._marker_path.exists():
            found = [path for path in files if path != self._marker_path]
            if not self.is_set_up and all(
                path.name.strip(".").startswith(_CREATED) for path in found
            ):
                return found
        elif next(files, None) is None:
            return []
        raise UserError(f"{self.path} is not empty; choose a new or empty folder")


def with_addresses(settings: Settings, addresses: Mapping[str, Address]) -> Settings:
    own = addresses[settings.name]
    peers = {name: str(address) for name, address in addresses.items() if name != settings.name}
    return replace(settings, bind=get_bind(own), advertise=str(own), peers=peers)


def populate_home(
    home: Home, genesis: Genesis, reference: Samples, shard: Samples | None, code: bytes | None
) -> None:
    if code:
        home.circuit_path.write_bytes(code)
    reference.save(home.reference_path)
    if shard is not None:
        shard.save(home.shard_path)
    Store.create(home.store_path, genesis)
    home.write_genesis(genesis)
