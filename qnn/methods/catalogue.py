"""Finds a method, whether it is shipped or in a user's file, and gives it its settings."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods import attacks, defences
from bqfl.qnn.methods.base import Attack, Defence, Method, Strategy
from bqfl.qnn.methods.fedadam import FedAdam
from bqfl.qnn.methods.fedavg import Avg, Classical
from bqfl.qnn.methods.fedprox import FedProx
from bqfl.qnn.methods.grad import Grad
from bqfl.qnn.methods.inf import Inf
from bqfl.qnn.methods.names import MethodName
from bqfl.qnn.methods.scaffold import Scaffold
from bqfl.qnn.spec import MethodSpec
from bqfl.qnn.user_code import File, blaming, load_module

# A stored task names its methods by these keys, and their settings by their fields.
SHIPPED: dict[type[Method], dict[str, Any]] = {
    Strategy: {
        "grad": Grad,
        "scaffold": Scaffold,
        "fedprox": FedProx,
        "fedadam": FedAdam,
        "avg": Avg,
        "inf": Inf,
        "classical": Classical,
    },
    Defence: {
        "scores": defences.ScoreAndClip,
        "median": defences.Median,
        "trimmed-mean": defences.TrimmedMean,
        "multi-krum": defences.MultiKrum,
        "none": Defence,
    },
    Attack: {
        "noise": attacks.Noise,
        "sign-flip": attacks.SignFlip,
        "label-flip": attacks.LabelFlip,
        "scale": attacks.Scale,
        "free-ride": attacks.FreeRide,
        "free-ride-copy": attacks.FreeRideCopy,
        "backdoor": attacks.Backdoor,
        "adaptive": attacks.Adaptive,
        "vote-flip": attacks.VoteFlip,
    },
}

load_once = functools.lru_cache(32)(load_module)  # checking the settings asks for it many times


class Loaded[Kind: Method](NamedTuple):
    """A method that is ready to use."""

    method: Kind
    spec: MethodSpec  # with every setting, so that a later change of a default changes no task
    file: File | None  # if it is a user's own


def load_named[Kind: Method](kind: type[Kind], text: str, folder: Path = Path()) -> Loaded[Kind]:
    """From a name as a user gives it. A file's path starts from `folder`."""
    name, path, settings = MethodName.parse(text)
    return load(kind, MethodSpec(name, settings), _read(kind, folder / path) if path else None)


def list_settings(kind: type[Method], text: str) -> tuple[str, ...]:
    """Those that the named method takes."""
    name, path, _ = MethodName.parse(text)
    return _find(kind, name, _read(kind, Path(path)) if path else None).__struct_fields__


def load[Kind: Method](kind: type[Kind], spec: MethodSpec, file: File | None) -> Loaded[Kind]:
    """For a task on the chain, the caller has checked `file` against its hash."""
    assert file or not spec.sha256
    name = spec.name
    found = _find(kind, name, file)
    if unknown := sorted(spec.settings.keys() - set(fields := found.__struct_fields__)):
        cure = f"it has {', '.join(fields)}" if fields else "it has none"
        hint = " (a setting needs a type, as in `mu: float = 0.1`)" * hasattr(found, unknown[0])
        raise LearningError(f"{name} has no setting {unknown[0]}{hint}; {cure}")
    with blaming(file.origin if file else name, "the settings do not fit", "correct them"):
        method = msgspec.convert(spec.settings, found)
        values = {field: getattr(method, field) for field in fields}
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(values))
        msgspec.convert(stored, found)  # as each member will
    return Loaded(method, MethodSpec(name, stored, file.sha256 if file else None), file)


def _read(kind: type[Method], path: Path) -> File:
    if not path.is_file():
        raise LearningError(f"there is no file {path} for the {_get_word(kind)}; check the path")
    return File.read(path)


def _find[Kind: Method](kind: type[Kind], name: str, file: File | None) -> type[Kind]:
    return _find_own(kind, name, file) if file else _find_shipped(kind, name)


def _find_shipped[Kind: Method](kind: type[Kind], name: str) -> type[Kind]:
    if name not in SHIPPED[kind]:
        raise LearningError(
            f"there is no {_get_word(kind)} {name}; use one of {', '.join(SHIPPED[kind])}, or "
            "FILE.py:NAME for your own"
        )
    found: type[Kind] = SHIPPED[kind][name]
    return found


def _find_own[Kind: Method](kind: type[Kind], name: str, file: File) -> type[Kind]:
    module = load_once(*file)
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, kind)
    }
    if name not in classes:
        own = [key for key, value in classes.items() if value.__module__ == module.__name__]
        cure = f"it has {', '.join(own)}" if own else f"subclass bqfl.methods.{kind.__name__}"
        raise LearningError(f"{file.origin} has no {_get_word(kind)} {name}; {cure}")
    return classes[name]


def _get_word(kind: type[Method]) -> str:
    return kind.__name__.lower()
