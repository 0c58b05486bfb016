"""Finds one model on a stored chain, by its task or by its height."""

import bisect
from pathlib import Path

from bqfl.launcher.errors import UserError
from bqfl.ledger.records import Approval
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.status.chains import StoredChain


def open_task(path: Path, task: int | None, height: int | None) -> StoredChain:
    """A height alone picks the task that its block worked on."""
    if task is None and height is not None:
        with StoredChain.longest(path) as stored:
            state = stored.store.get_state()
        if not 0 <= height <= state.height:
            raise UserError(f"there is no block {height}; give a height from 0 to {state.height}")
        task = 1 + bisect.bisect_left([ended.height for ended in state.ended_tasks], height)
    return StoredChain.longest(path, task)


def read_model(stored: StoredChain, end: Chain, height: int) -> bytes:
    """`end` is that of the task, whose first and last models outlive their blocks."""
    if not stored.began_at <= height <= end.state.height:
        raise UserError(
            f"task {stored.task_number} runs from height {stored.began_at} to {end.state.height}, "
            f"not {height}; give one of those, or leave the task out"
        )
    if height == end.state.height:
        return end.state.parameters
    if height == stored.began_at:
        return stored.plan.parameters
    return stored.store.get_parameters(height)


def find_contributors(stored: StoredChain, end: Chain, height: int, count: int) -> tuple[str, ...]:
    """Whose `count` circuits an `inf` model holds, in their order. Only the end's are stored."""
    if height == end.state.height:
        return end.state.contributors
    names: set[str] = set()
    removed: set[str | None] = set()
    for header in map(stored.get_header, range(height, stored.began_at, -1)):
        if names and header.approvals:  # a circuit goes in the first round after its worker does
            removed.add(read(header.approvals[0], Approval).remove)
        before = header.height - 1
        had = stored.get_header(before).rounds_trained if before > stored.began_at else 0
        if header.rounds_trained > had:
            names |= {o.worker for o in header.outcomes if o.standing == "accepted"} - removed
        if len(names) >= count:
            break
    return tuple(sorted(names))
