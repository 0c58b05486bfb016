"""A home is a folder with all that one node needs. It can be moved to any path or machine."""

import fcntl
import os
import string
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from bqfl.ledger.codec import BlobId, Data, Name, decode, encode
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Genesis, check_genesis
from bqfl.ledger.keys import Identity
from bqfl.ledger.members import Role
from bqfl.ledger.records import Approval, Seal, Transfer
from bqfl.node.core.limits import PATIENCE_S
from bqfl.node.errors import NodeError
from bqfl.node.storage.files import make_folder, read_toml, sync, write_toml, write_whole
from bqfl.node.storage.task_files import TaskFiles

_LOCK_WAIT_S = 0.5  # `get_pid` takes the lock for an instant


class Settings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """node.toml. A running node follows changes to `advertise` and `peers`."""

    format: Literal[1] = 1
    name: Name
    role: Role
    bind: str
    advertise: str = ""
    key_file: str = "secret.key"
    patience_seconds: Annotated[float, Meta(gt=0, le=1e6)] = PATIENCE_S
    keep_blocks: Annotated[int, Meta(ge=1)] | UnsetType = UNSET  # unset keeps them all
    attack: str = ""  # KIND[@ROUND], to study the defences
    http: str = "127.0.0.1:8400"  # where an observer serves
    http_hosts: tuple[str, ...] = ("127.0.0.1", "localhost", "[::1]")  # names it answers to
    peers: dict[Name, str] = {}


class _KeyFile(Struct, forbid_unknown_fields=True):
    format: Literal[1]
    secret: Annotated[bytes, Meta(min_length=32, max_length=32)]


class _Changes(Data, frozen=True):
    format: Literal[1]
    seals: tuple[Seal, ...]


@dataclass(frozen=True)
class Home(TaskFiles):
    """One node's folder. The first task's files lie at its top, and later ones under `tasks`."""

    @property
    def settings_path(self) -> Path:
        return self.path / "node.toml"

    @property
    def genesis_path(self) -> Path:
        return self.path / "genesis.msgpack"

    @property
    def store_path(self) -> Path:
        return self.path / "chain.sqlite"

    @property
    def changes_path(self) -> Path:
        """Shows who the members are now. It lies outside the store, which may be rebuilt."""
        return self.path / "changes.msgpack"

    @property
    def transfer_path(self) -> Path:
        return self.path / "transfer.toml"

    @property
    def approval_path(self) -> Path:
        return self.path / "approval.toml"

    @property
    def report_path(self) -> Path:
        return self.path / "status.json"

    @property
    def log_path(self) -> Path:
        return self.path / "node.log"

    def create(self, settings: Settings, identity: Identity) -> None:
        make_folder(self.path)
        self.path.chmod(0o700)
        write_toml(self.path / settings.key_file, _KeyFile(1, identity.secret), mode=0o600)
        self.write_settings(settings)

    def read_settings(self) -> Settings:
        if not self.settings_path.exists():
            raise NodeError(f"{self.path} is not a node's home; `bqfl init` makes homes")
        return read_toml(self.settings_path, Settings)

    def write_settings(self, settings: Settings) -> None:
        write_toml(self.settings_path, settings)

    def read_identity(self) -> Identity:
        path = self.path / self.read_settings().key_file
        secret = read_toml(path, _KeyFile).secret
        if path.stat().st_mode & 0o077:
            raise NodeError(f"other users can read the private key; run: chmod 600 {path}")
        return Identity(secret)

    def read_genesis(self) -> Genesis:
        if not self.genesis_path.exists():
            raise NodeError(f"{self.path} has no genesis; run `bqfl join`, or copy a peer's")
        try:
            genesis: Genesis = decode(self.genesis_path.read_bytes(), Genesis)
            check_genesis(genesis)
        except RuleError as error:
            raise NodeError(
                f"cannot use {self.genesis_path} ({error}); copy it from another member"
            ) from error
        return genesis

    def write_genesis(self, genesis: Genesis) -> None:
        """A home that has a genesis counts as complete, so its data must be on disk first."""
        for path in self.input_paths:
            if path.exists():
                sync(path)
        sync(self.path)
        write_whole(self.genesis_path, encode(genesis))

    def get_task_files(self, number: int, plan: BlobId | None) -> TaskFiles:
        """The name has the plan's hash, since several may be proposed as the same number."""
        return (
            TaskFiles(self.path / "tasks" / f"{number}-{plan.digest.hex()[:16]}") if plan else self
        )

    def read_plan(self, plan: BlobId) -> bytes:
        """Of a task that the operator has approved. Empty if it is not here."""
        folders = (self.path / "tasks").glob(f"*-{plan.digest.hex()[:16]}")
        paths = (TaskFiles(folder).plan_path for folder in folders)
        return next((path.read_bytes() for path in paths if path.exists()), b"")

    def read_changes(self) -> tuple[Seal, ...]:
        """Unchecked. `MemberHistory` checks them."""
        if not self.changes_path.exists():
            return ()
        try:
            changes: tuple[Seal, ...] = decode(self.changes_path.read_bytes(), _Changes).seals
        except RuleError as error:
            raise NodeError(f"cannot use {self.changes_path} ({error}); delete it") from error
        return changes

    def write_changes(self, changes: Sequence[Seal]) -> None:
        write_whole(self.changes_path, encode(_Changes(1, tuple(changes))))

    def read_approval(self) -> Approval | None:
        return read_toml(self.approval_path, Approval) if self.approval_path.exists() else None

    def read_transfer(self) -> Transfer | None:
        return read_toml(self.transfer_path, Transfer) if self.transfer_path.exists() else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Two processes on one home would sign conflicting votes. A dead one's lock is freed."""
        with (self.path / "node.lock").open("a+") as file:
            deadline = time.monotonic() + _LOCK_WAIT_S
            while not _try_lock(file.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise NodeError(
                        f"{self.path} is in use by process {self.get_pid()}; stop that one first"
                    )
                time.sleep(0.01)
            file.truncate(0)
            file.write(str(os.getpid()))
            file.flush()
            yield

    def get_pid(self) -> int | None:
        """Of the process that holds the lock, if one does."""
        path = self.path / "node.lock"
        if not path.exists():
            return None
        with path.open() as file:
            return (
                None if _try_lock(file.fileno(), fcntl.LOCK_SH) else int(file.read() or 0) or None
            )


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find_homes(path: Path) -> list[Home]:
    """`path` is a home, or a folder of homes."""
    if Home(path).settings_path.exists():
        return [Home(path)]
    homes = [Home(settings.parent) for settings in path.glob("[!.]*/node.toml")]
    if not homes:
        raise NodeError(f"{path} holds no node's home; give a folder made by `bqfl init` or `run`")
    return sorted(homes, key=_get_natural_order)


def _get_natural_order(home: Home) -> tuple[str, int, str]:
    name = home.path.name
    return name.rstrip(string.digits), len(name), name
