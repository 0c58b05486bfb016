"""A grid of settings and seeds, and the trials that it stands for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bqfl.launcher.research.trials import Trial


class Grid(NamedTuple):
    """Every combination of the values of `axes`, beside the `fixed` settings, for each seed."""

    fixed: Mapping[str, Any]
    axes: Mapping[str, Sequence[Any]]
    seeds: Sequence[int]

    def get_trials(self, group: str = "", label: str = "", **how: Any) -> Iterator[Trial]:
        for values in itertools.product(*self.axes.values()):
            settings = {**self.fixed, **dict(zip(self.axes, values, strict=True))}
            for seed in self.seeds:
                yield Trial(group, label, settings | {"seed": seed}, **how)
