"""What a run was really set up with. Today's defaults play no part in it.

Genesis has the last word. What it does not hold, such as where the data came from and how it was
dealt, is in a record made at set-up. So is all of a later task. task.toml is a copy for people,
and is checked against both.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.facts import get_facts, recognise_circuit
from bqfl.launcher.setup.settings import TaskSettings, check_settings, get_flag
from bqfl.ledger.codec import BlobId, Data, Hash
from bqfl.ledger.genesis import Genesis
from bqfl.node.storage.files import read_toml, write_whole
from bqfl.node.storage.task_files import get_spec


class _Record(Data, frozen=True):
    """setup.msgpack. Format 1 ends with `settings`, and the rest is as in `Setup`."""

    format: Literal[1, 2]
    genesis: Hash
    settings: dict[str, Any]
    unconfirmed: list[str] = []
    choices: dict[str, Any] | None = None
    number: int = 1
    plan: BlobId | None = None


class Setup(NamedTuple):
    """One task of a run, as it was set up or last lengthened."""

    settings: dict[str, Any]  # without any that were unset, or did not exist yet
    unconfirmed: list[str]  # the settings that rest on the word of task.toml alone
    choices: dict[str, Any] | None = None  # those that were no defaults, if that is known
    number: int = 1
    plan: BlobId | None = None  # the first task's is in genesis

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


def write_record(path: Path, genesis: Genesis, setup: Setup) -> None:
    write_whole(path, msgspec.msgpack.encode(_Record(2, genesis.hash, *setup)))


def read_record(path: Path, genesis: Genesis) -> Setup | None:
    """None for a run of release 0.2.0, which made no record."""
    if not path.exists():
        return None
    try:
        record = msgspec.msgpack.decode(path.read_bytes(), type=_Record)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path} ({error}); restore it, or delete it") from error
    if record.genesis != genesis.hash:
        raise UserError(f"{path} is from another run than the homes beside it; delete it")
    choices = record.choices and _normalise(record.choices)
    settings = _normalise(record.settings)
    return Setup(settings, record.unconfirmed, choices, record.number, record.plan)


def read_copy(path: Path) -> dict[str, Any]:
    return _normalise(read_toml(path, dict[str, Any])) if path.exists() else {}


def read_setup(genesis: Genesis, record_path: Path, copy_path: Path) -> Setup:
    """Refuses a task.toml that says anything known to be untrue."""
    record, copy = read_record(record_path, genesis), read_copy(copy_path)
    facts = {} if record and record.plan else get_facts(genesis)
    if get_spec(genesis.task).defence and (record or copy):  # genesis lacks paths and spellings
        facts = {key: value for key, value in facts.items() if key not in ("strategy", "defence")}
    if record is None:
        facts |= recognise_circuit(get_spec(genesis.task))
        if "classes" in copy:
            facts["classes"] = len(get_spec(genesis.task).classes)
        unconfirmed = _check_types({k: v for k, v in copy.items() if k not in facts}, copy_path)
        record = Setup(unconfirmed, list(unconfirmed))
    known = record.settings
    facts["rounds"] = max(facts.get("rounds", 0), known.get("rounds", 0))  # it may be lengthened
    truth = record._replace(settings={k: v for k, v in (known | facts).items() if v is not None})
    if edits := truth.get_differences({k: v for k, v in copy.items() if known.get(k) != v}):
        raise UserError(
            f"{copy_path} was edited, and the run was set up with {'; '.join(edits)}; undo the "
            "edit, then give --rounds to train on, or --next-task and an edited copy as --config"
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
