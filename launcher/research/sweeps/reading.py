"""Makes a grid of what a user wrote, in a TOML file or in Python."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bqfl.launcher.errors import UserError
from bqfl.launcher.research.sweeps.grid import Grid
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.settings import TaskSettings, check_settings, to_plain
from bqfl.node.storage.files import read_toml

RUNS_MAX = 10_000

_SEED_COUNT = 3
_USUAL = TaskSettings()
_DEFAULT = "default"  # stands for None, which TOML lacks


def read_grid(path: Path, changes: Mapping[str, Any]) -> Grid:
    """The file holds fixed settings as --config does, `seeds`, and a table `grid`."""
    content = read_toml(path, dict[str, Any])
    try:
        axes, fixed = content.pop("grid", {}), dict(_flatten(content)) | dict(_flatten(changes))
        return make_grid(axes, fixed)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def make_grid(grid: object, settings: Mapping[str, Any]) -> Grid:
    """`seeds` may be among the fixed `settings`. So may `seed`, or it may be in the grid."""
    if not isinstance(grid, Mapping):
        raise UserError("the grid takes a list of values for each setting, as in layers = [4, 8]")
    data: dict[str, InMemory] = {}

    def read(name: str, value: Any) -> Any:
        if isinstance(value, str | Path | None):
            return None if value == _DEFAULT else value
        if name == "data":
            held = InMemory(value)
            data[held.name] = held
            return held.name
        return str(value) if name == "label" else to_plain(value)  # a column may be called 0

    axes = {n: [read(n, each) for each in _list_values(n, values)] for n, values in _flatten(grid)}
    fixed = {name: read(name, value) for name, value in _flatten(settings)}
    seeds = _take_seeds(fixed, axes)
    if twice := fixed.keys() & axes.keys():
        raise UserError(f"{min(twice)} is both fixed and in the grid; keep one of them")
    if (count := len(seeds) * math.prod(map(len, axes.values()))) > RUNS_MAX:
        raise UserError(f"the grid has {count:,} runs, and the most is {RUNS_MAX:,}; split it up")
    # Only the names, so that a misspelt one is not blamed on a cell.
    check_settings(
        {name: getattr(_USUAL, name, None) for name in (*fixed, *axes) if "." not in name}
    )
    for name, value in fixed.items():
        if isinstance(value, list) and not isinstance(getattr(_USUAL, name, ()), tuple):
            raise UserError(f"{name} is fixed, so it takes one value; move a list to the grid")
    return Grid(fixed, axes, [check_settings({"seed": seed})["seed"] for seed in seeds], data)


def _flatten(table: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads a key `strategy.mu` as a table within a table, unless it is in quotes."""
    for key, value in table.items():
        name, dot, rest = str(key).partition(".")
        name = name.lower().replace("-", "_") + dot + rest
        if isinstance(value, Mapping):
            yield from ((f"{name}.{inner}", each) for inner, each in value.items())
        else:
            yield name, value


def _list_values(name: str, values: object) -> list[Any]:
    if isinstance(values, str | bytes | set) or not isinstance(values, Iterable):
        raise UserError(f"{name} is in the grid, so it takes a list; or make it a fixed setting")
    listed = list(itertools.islice(values, RUNS_MAX + 1))
    if not listed:
        raise UserError(f"{name} has no values in the grid; give it at least one")
    return listed


def _take_seeds(fixed: dict[str, Any], axes: dict[str, list[Any]]) -> Sequence[Any]:
    given = [axes.pop(name) for name in ("seed", "seeds") if name in axes]
    given += [[fixed.pop("seed")]] if "seed" in fixed else []
    given += [fixed.pop("seeds")] if "seeds" in fixed else []
    if len(given) > 1:
        raise UserError("the seeds are given twice; keep only `seeds`")
    seeds = given[0] if given else _SEED_COUNT
    if type(seeds) is int and 0 < seeds <= RUNS_MAX:
        return range(seeds)
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise UserError(f"seeds takes how many, from 1 to {RUNS_MAX:,}, or a list of them")
    seeds = _list_values("seeds", seeds)
    if len(set(map(repr, seeds))) < len(seeds):
        raise UserError("a seed is listed twice, which would shrink the spread; list each once")
    return seeds
