"""Fills in what a user left unnamed, and refuses a named setting that would have no effect."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.attacks import check_attacks, get_attacks
from bqfl.launcher.setup.budgets import WAIVER
from bqfl.launcher.setup.conditions import get_conditions, get_further_conditions
from bqfl.launcher.setup.settings import (
    TaskSettings,
    check_settings,
    get_flag,
    to_settings,
    to_task,
)
from bqfl.launcher.setup.start_model import read_start
from bqfl.launcher.setup.task_data import is_table
from bqfl.qnn.data.published import NAMES
from bqfl.qnn.methods.base import Strategy
from bqfl.qnn.methods.catalogue import load_named

_TABLE_DEFAULTS = {"rounds": 100, "layers": 4, "learning_rate": 0.06}
_PRIVATE_DEFAULTS = {"rounds": 100, "layers": 4, "batch_size": 512}
_PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"qubits": 9, "layers": 3, "rounds": 150, "batch_size": 256, "learning_rate": 0.05},
    "deep": {"layers": 48, "rounds": 600, "learning_rate": 0.015, "blur": 1.0},
    "wide": {
        "qubits": 10,
        "layers": 8,
        "encoding": "half",
        "rounds": 600,
        "batch_size": 384,
        "learning_rate": 0.02,
        "blur": 1.0,
    },
    "qfedavg": {"strategy": "avg", "layers": 48, "rounds": 500, "local_steps": 1, "blur": 0.0},
}

# What the task.toml of every release has, even passed on as variables. Later settings stay out.
_SPELLED_OUT = {
    *("data", "strategy", "rounds", "workers", "miners", "observe", "classes_per_worker", "alpha"),
    *("network", "circuit", "layers", "freeze_circuit", "encoding", "antialias", "readout"),
    *("density", "batch_size", "learning_rate", "local_epochs", "local_steps", "defence"),
    *("blur", "delta", "seed"),
}


class NoEffect(UserError):
    """A setting would change nothing."""

    def __init__(self, setting: str, message: str) -> None:
        super().__init__(setting, message)  # both, so that it can be pickled
        self.setting = setting

    def __str__(self) -> str:
        return str(self.args[1])


def resolve(given: Mapping[str, Any], kept: Mapping[str, Any] | None = None) -> TaskSettings:
    """`kept` are the last task's choices. They beat only the defaults, and yield to the settings
    of a model to start from, which yield to `given`."""
    if is_spelled_out(given):
        return _resolve(given, asked=(), kept={})
    followed = read_start(Path(given["start_from"])).settings if given.get("start_from") else {}
    return _resolve(given, asked=given, kept={**(kept or {}), **followed})


def get_choices(task: TaskSettings) -> dict[str, Any]:
    """The fewest settings that give this task: those that differ from its defaults and preset."""
    settings = to_settings(task)
    usual = to_task(_get_defaults(settings) | _get_preset(settings))
    return {key: value for key, value in settings.items() if value != getattr(usual, key)}


def override(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Checks changes to a run's task.toml now, while they can be told from its defaults."""
    merged = {**base, **changes}
    if is_spelled_out(base):
        _resolve(merged, asked=changes, kept={})
    return merged


def is_spelled_out(settings: Mapping[str, Any]) -> bool:
    """A run's task.toml lists every setting, even those that its task does not use."""
    return settings.keys() >= _SPELLED_OUT


def _get_preset(settings: Mapping[str, Any]) -> dict[str, Any]:
    return _PRESETS.get(settings.get("preset") or "", {})


def get_strategy_defaults(strategy: str, has_table: bool) -> dict[str, Any]:
    """Those that differ from the settings' own, which are for `grad` on images."""
    defaults = load_named(Strategy, strategy).method.defaults
    try:
        return (_TABLE_DEFAULTS if has_table else {}) | check_settings(defaults)
    except UserError as error:
        raise UserError(f"the defaults of {strategy} are wrong: {error}") from error


def _get_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    private, plain = _PRIVATE_DEFAULTS if settings.get("epsilon") else {}, TaskSettings()
    has_table = is_table(settings.get("data", plain.data))
    return get_strategy_defaults(settings.get("strategy", plain.strategy), has_table) | private


def _add_kept(chosen: Mapping[str, Any], kept: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, overlaid with those of `kept` that have an effect beside `chosen`."""
    kept = ({} if "preset" in chosen else _get_preset(kept)) | {**kept}
    defaults = _get_defaults({**kept, **chosen})
    task = to_task({**defaults, **kept, **chosen})
    conditions = *get_conditions(task), *get_further_conditions(task, ())
    idle = {field for holds, _, fields in conditions if not holds for field in fields}
    if "epsilon" in idle & kept.keys():  # privacy is never dropped unasked
        raise UserError(
            f"the last task had --epsilon, which --strategy {task.strategy} cannot keep to; "
            f"use --strategy grad, or give {WAIVER}"
        )
    return defaults | {key: value for key, value in kept.items() if key not in idle}


def _resolve(
    given: Mapping[str, Any], asked: Collection[str], kept: Mapping[str, Any]
) -> TaskSettings:
    chosen = _get_preset(given) | {**given}
    defaults = _add_kept(chosen, kept)
    if "local_epochs" in chosen and "local_steps" not in kept:  # which would replace them
        defaults.pop("local_steps", None)
    task, plain = to_task(defaults | chosen), to_task(defaults)
    changed = {field for field in chosen if getattr(task, field) != getattr(plain, field)}
    # To leave off what is off by default asks for nothing.
    asked = {field for field in asked if field in changed or getattr(task, field)}
    for conditions, checked in (
        (get_conditions(task), changed | asked),
        (get_further_conditions(task, asked), asked),
    ):
        for holds, need, fields in conditions:
            if not holds and (field := next((f for f in fields if f in checked), None)):
                origin = "" if field in given else f", which --preset {task.preset} sets,"
                raise NoEffect(
                    field,
                    f"{get_flag(field)}{origin} has no effect here: it goes with {need}; "
                    "drop it, or use that",
                )
    if task.strategy == "classical" and task.network == "circuit":
        raise UserError("--strategy classical trains no circuit; use --network cnn or small")
    check_attacks(task)
    for name, attack in get_attacks(task).items():
        if "attack" in asked and attack.first_round >= task.rounds:
            raise UserError(
                f"--attack {attack.kind}:{name}@{attack.first_round} has no effect, as the task "
                f"ends after {task.rounds} rounds; begin it sooner, or raise --rounds"
            )
    if "classes_per_worker" in asked and task.data.lower() not in NAMES:
        return replace(task, split="cycle")
    return task
