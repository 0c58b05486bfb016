"""A run's folder: its tasks, their test sets, and a home for each node."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.attacks import get_attacks, set_attack
from bqfl.launcher.setup.budgets import carry_start_budgets
from bqfl.launcher.setup.decisions import Tell
from bqfl.launcher.setup.defaults import get_choices, resolve
from bqfl.launcher.setup.hosts import HTTP, get_bind
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.members import Applicant, get_roles
from bqfl.launcher.setup.record import Setup, read_copy, read_record, read_setup, write_record
from bqfl.launcher.setup.settings import TaskSettings, read_config, to_settings
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.keys import Identity
from bqfl.node.errors import NodeError
from bqfl.node.net.addresses import Address
from bqfl.node.storage.files import make_folder, sync, write_toml
from bqfl.node.storage.home import Home, Settings, find_homes
from bqfl.node.storage.store import Store
from bqfl.node.storage.task_files import CODE_KINDS
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.user_code import Code

# What `create` writes. A home that has run also has a log, so it never passes for a leftover.
_CREATED = (
    *("task.toml", "test.npz", "node.toml", "secret.key"),
    *("genesis.msgpack", "reference.npz", "shard.npz", "chain.sqlite"),
    *(f"{kind}.py" for kind in (*CODE_KINDS, "attack")),
    *("setup.msgpack", "stack.yml", "seed-volumes.sh"),
)
_CHANGE = ".change"  # files that have replaced those at the top, and are yet to be moved there


@dataclass(frozen=True)
class RunFolder:
    """The latest task's files lie at the top, beside the homes. Earlier tasks' are in tasks/N."""

    path: Path
    ended_task: int | None = None  # the one whose files are meant, if not the latest

    def for_task(self, number: int) -> RunFolder:
        if self._locate(f"tasks/{number}").exists():
            return RunFolder(self.path, number)
        record = read_record(self._locate("setup.msgpack"), self.read_genesis())
        if number != (record.number if record else 1):
            raise UserError(
                f"{self.path} has no settings or test set for task {number}, as neither `bqfl run` "
                "nor `bqfl init` set it up; give one of its homes instead"
            )
        return RunFolder(self.path)

    @property
    def task_path(self) -> Path:
        """Written last, so a folder that has it is complete."""
        return self._get_path("task.toml")

    @property
    def record_path(self) -> Path:
        return self._get_path("setup.msgpack")

    @property
    def test_path(self) -> Path:
        return self._get_path("test.npz")

    @property
    def summary_path(self) -> Path:
        return self._get_path("summary.json")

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
        if not self.record_path.exists() and self._locate("tasks/1").exists():
            raise UserError(f"{self.record_path} says what the latest task is; restore it")
        setup = read_setup(self.read_genesis(), self.record_path, self.task_path)
        if differences := setup.get_differences(given or {}):
            raise UserError(
                f"{self.path} holds another task ({'; '.join(differences)}); "
                "leave those settings out to resume it, add --next-task to start another on the "
                "same chain, or choose another folder"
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
                record = read_record(self.record_path, genesis)
                settings = record.settings if record else read_copy(self.task_path)
                return str(settings.get("label", "")) or None
        return None

    def create(
        self,
        task: TaskSettings,
        addresses: Mapping[str, Address],
        http: Address = HTTP,
        extras: Mapping[str, str] | None = None,
        data: InMemory | None = None,
        tell: Tell | None = None,
    ) -> Genesis:
        """Checks everything before it writes anything. `extras` are more files, by name.

        The marker holds the task, and becomes task.toml in the last step. So wherever this is cut
        short, the folder is either complete or known to hold nothing of value.
        """
        leftovers = self._get_leftovers()
        task_setup = TaskSetup(task, data=data, tell=tell)
        shards, roles, attacks = task_setup.deal_shards(), get_roles(task), get_attacks(task)
        task_setup.plan = carry_start_budgets(task_setup, shards)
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
            settings = Settings(name=name, role=role, bind="", http=str(http))
            home.create(with_addresses(settings, addresses), identities[name])
            set_attack(home, attacks.get(name))
            populate_home(home, genesis, task_setup.reference, shards.get(name), task_setup.code)
            if role == "observer":
                task_setup.dataset.test.save(home.test_path)
        task_setup.dataset.test.save(self.test_path)
        for name, text in (extras or {}).items():
            (self.path / name).write_text(text)
        setup = Setup(to_settings(task_setup.task), [], get_choices(task))
        write_record(self.record_path, genesis, setup)
        for path in (*self.path.rglob("*"), self.path):
            sync(path)
        self._marker_path.replace(self.task_path)
        sync(self.path)
        return genesis

    def change(self, setup: Setup, test: Samples | None = None) -> None:
        """Makes `setup` the latest task. With a `test` set it is a new one, and the last is kept.

        All is written aside and takes effect by one rename, so a kill leaves the old or the new.
        """
        self.settle()
        genesis, last = self.read_genesis(), self.read_setup()
        draft = RunFolder(self.path / f"{_CHANGE}.partial")
        shutil.rmtree(draft.path, ignore_errors=True)
        described = [(draft, setup)]
        if test:
            described.append((ended := RunFolder(draft.path, last.number), last))
        for folder, each in described:
            make_folder(folder.task_path.parent)
            write_toml(folder.task_path, each.settings)
            write_record(folder.record_path, genesis, each)
        if test:
            test.save(draft.test_path)
            for path in filter(Path.exists, (self.test_path, self.summary_path)):
                shutil.copyfile(path, ended.task_path.with_name(path.name))
        for path in (*draft.path.rglob("*"), draft.path):
            sync(path)
        draft.path.replace(self.path / _CHANGE)
        sync(self.path)
        self.settle()

    def settle(self) -> None:
        """Moves the files of a change into place. It can be cut short, and done again."""
        if not (change := self.path / _CHANGE).exists():
            return
        for ended in list(change.glob("tasks/*")):
            self.summary_path.unlink(missing_ok=True)
            make_folder(self.path / "tasks")
            sync(self.path)
            ended.replace(self.path / "tasks" / ended.name)
            sync(self.path / "tasks")
        for path in list(filter(Path.is_file, change.iterdir())):
            path.replace(self.path / path.name)
        sync(self.path)
        shutil.rmtree(change)

    def _get_path(self, name: str) -> Path:
        return self._locate(f"tasks/{self.ended_task}/{name}" if self.ended_task else name)

    def _locate(self, name: str) -> Path:
        changed = self.path / _CHANGE / name
        return changed if changed.exists() else self.path / name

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
    home: Home, genesis: Genesis, reference: Samples, shard: Samples | None, code: Code
) -> None:
    home.write_code(code)
    reference.save(home.reference_path)
    if shard is not None:
        shard.save(home.shard_path)
    Store.create(home.store_path, genesis)
    home.write_genesis(genesis)
