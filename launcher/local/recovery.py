"""How long the chain took to get over each fault, from the times in its stores."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from bqfl.launcher.local.chaos import UNDOING, FaultEvent
from bqfl.node.errors import NodeError
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import BlockNotKept, Store

_IN_STEP_S = 0.5  # a node that commits a block this soon after the first has caught up


class Recovery(Struct):
    """What followed one fault, or its undoing."""

    seconds: float  # from launch
    action: str
    nodes: tuple[str, ...]
    longest_pause_seconds: float | None  # without a block, from this deed until the next
    caught_up_seconds: float | None  # until the last of the returning nodes was in step


def read_commit_times(home: Home) -> list[float]:
    """From block 1 on. Infinite for a block that the home does not keep."""
    try:
        with Store(home.store_path) as store:
            return [_read_commit_time(store, height + 1) for height in range(store.height)]
    except NodeError:
        return []


def _read_commit_time(store: Store, height: int) -> float:
    try:
        return store.get_timing(height).committed_at
    except BlockNotKept:
        return math.inf


def get_first_commit_times(times: Mapping[str, list[float]]) -> list[float]:
    """A block that no home keeps counts as infinitely old."""
    first = map(min, itertools.zip_longest(*times.values(), fillvalue=math.inf))
    return [at if at < math.inf else -math.inf for at in first]


def measure_recoveries(
    events: Sequence[FaultEvent], homes: Mapping[str, Home], launched_at: float
) -> list[Recovery]:
    times = {name: read_commit_times(home) for name, home in homes.items()}
    first = get_first_commit_times(times)
    recoveries = []
    for event, until in zip(events, [*(event.at for event in events[1:]), math.inf], strict=False):
        window = first[bisect.bisect(first, event.at) : bisect.bisect(first, until) + 1]
        pauses = [later - earlier for earlier, later in itertools.pairwise([event.at, *window])]
        caught_up = math.inf
        if event.action in UNDOING.values():
            caught_up = (
                max(_get_caught_up_at(times[n], first, event.at) for n in event.nodes) - event.at
            )
        recoveries.append(
            Recovery(
                round(event.at - launched_at, 2),
                event.action,
                event.nodes,
                round(max(pauses), 2) if pauses else None,
                round(caught_up, 2) if caught_up < math.inf else None,
            )
        )
    return recoveries


def _get_caught_up_at(own: list[float], first: list[float], since: float) -> float:
    for height, (at, first_at) in enumerate(zip(own, first, strict=False), 1):
        if at >= since and (at - first_at <= _IN_STEP_S or height == len(first)):
            return at
    return math.inf
