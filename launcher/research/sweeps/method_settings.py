"""Keys such as `strategy.mu`, which give one setting to a task's method."""

from collections.abc import Mapping
from typing import Any

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.defaults import NoEffect, resolve
from bqfl.launcher.setup.settings import check_settings, split_attack
from bqfl.node.attacks.kinds import PROTOCOL_KINDS
from bqfl.qnn.methods.base import Attack, Defence, Method, Strategy
from bqfl.qnn.methods.catalogue import list_settings
from bqfl.qnn.methods.names import MethodName

_KINDS: dict[str, type[Method]] = {"strategy": Strategy, "defence": Defence, "attack": Attack}
_CHOOSERS = ("preset", "start_from")  # which may choose a method that the user does not name


def fold_method_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the settings, and moves each dotted one into its method's name: `fedprox(mu=0.1)`."""
    settings = check_settings({name: value for name, value in given.items() if "." not in name})
    for name in (name for name in given if "." in name):
        field, _, key = name.partition(".")
        if field not in _KINDS:
            raise UserError(f"there is no setting {name}; a dot goes after {', '.join(_KINDS)}")
        if field not in settings:
            usual = resolve({each: settings[each] for each in _CHOOSERS if each in settings})
            settings[field] = getattr(usual, field)
        is_attack = field == "attack"
        named = map(split_attack, settings[field]) if is_attack else [(settings[field], "")]
        methods = [(text, _list_keys(field, text), targets) for text, targets in named]
        if not any(key in keys for _, keys, _ in methods):
            has = [f"{text} has {', '.join(keys) or 'no settings'}" for text, keys, _ in methods]
            reason = "; ".join(has) or "there is no attack"
            raise NoEffect(name, f"{name} has no effect here: {reason}; drop it, or correct it")
        texts = [
            (_give(text, key, given[name]) if key in keys else text) + f":{targets}" * is_attack
            for text, keys, targets in methods
        ]
        settings[field] = tuple(texts) if is_attack else texts[0]
    return settings


def _list_keys(field: str, text: str) -> tuple[str, ...]:
    return () if text in PROTOCOL_KINDS else list_settings(_KINDS[field], text)


def _give(text: str, key: str, value: object) -> str:
    name = MethodName.parse(text)
    return str(name._replace(settings=name.settings | {key: value}))
