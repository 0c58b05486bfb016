"""What a run was really set up with. Today's defaults play no part in it.

Genesis has the last word. What it does not hold, such as where the data came from and how it was
dealt, is in a record made at set-up. task.toml is a copy for people, and is checked against both.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.facts import get_facts, recognise_circuit
from bqfl.launcher.setup.settings import TaskSettings, check_settings, get_flag
from bqfl.ledger.codec import Data, Hash
from bqfl.ledger.genesis import Genesis
from bqfl.node.storage.files import read_toml, write_whole
from bqfl.node.storage.task_files import get_spec


class _Record(Data, frozen=True):
    format: Literal[1]
    genesis: Hash
    settings: dict[str, Any]


class Setup(NamedTuple):
    settings: dict[str, Any]  # without any that were unset, or did not exist yet
    unconfirmed: list[str]  # the settings that rest on the word of task.toml alone

    @property
    def task(self) -> TaskSettings:
        """Not checked again, since what is allowed may have changed. Never report it."""
        return TaskSettings(
            **{k: v for k, v in self.settings.items() if k in TaskSettings.__struct_fields__}
        )

    def get_differences(self, given: Mapping[str, Any]) -> list[str]:
        return [
            f"{get_flag(field)} {self.settings.get(field, 'unset')}, not {value}"
            for field, value in given.items()
            if self.settings.get(field) != value
        ]


def write_record(path: Path, genesis: Genesis, settings: dict[str, Any]) -> None:
    write_whole(path, msgspec.msgpack.encode(_Record(1, genesis.hash, settings)))


def read_record(path: Path, genesis: Genesis) -> dict[str, Any] | None:
    """None for a run of release 0.2.0, which made no record."""
    if not path.exists():
        return None
    try:
        record = msgspec.msgpack.decode(path.read_bytes(), type=_Record)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path} ({error}); restore it, or delete it") from error
    if record.genesis != genesis.hash:
        raise UserError(f"{path} is from another run than the homes beside it; delete it")
    return _normalise(record.settings)


def read_copy(path: Path) -> dict[str, Any]:
    return _normalise(read_toml(path, dict[str, Any])) if path.exists() else {}


def read_setup(genesis: Genesis, record_path: Path, copy_path: Path) -> Setup:
    """Refuses a task.toml that says anything known to be untrue."""
    known, copy = read_record(record_path, genesis), read_copy(copy_path)
    unconfirmed: dict[str, Any] = {}
    facts = get_facts(genesis)
    if known is None:
        facts |= recognise_circuit(genesis)
        if "classes" in copy:
            facts["classes"] = len(get_spec(genesis.task).classes)
        unconfirmed = _check_types({k: v for k, v in copy.items() if k not in facts}, copy_path)
        known = unconfirmed
    settings = {key: value for key, value in (known | facts).items() if value is not None}
    truth = Setup(settings, list(unconfirmed))
    if edits := truth.get_differences({k: v for k, v in copy.items() if known.get(k) != v}):
        raise UserError(
            f"{copy_path} was edited, and the run was set up with {'; '.join(edits)}; a run's task "
            "cannot change, so undo the edit, and give a copy to --config to start another run"
        )
    return truth


def _check_types(settings: dict[str, Any], path: Path) -> dict[str, Any]:
    try:
        return check_settings(settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _normalise(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key.lower().replace("-", "_"): tuple(value) if isinstance(value, list) else value
        for key, value in settings.items()
    }
