"""An invitation gives a home its chain: genesis, the changes since, the tasks and the addresses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from bqfl.launcher.deploy.handover import SharedTask, open_task, read_versioned, write_new
from bqfl.launcher.errors import UserError
from bqfl.ledger.codec import Data, Name
from bqfl.ledger.errors import RuleError, require
from bqfl.ledger.genesis import Genesis, Plan, check_genesis
from bqfl.ledger.proofs import MemberHistory
from bqfl.ledger.records import Approval, Header, Seal
from bqfl.ledger.signing import read
from bqfl.node.process.budget import TaskStart


class _FirstFormat(Data, frozen=True):
    format: Literal[1]
    genesis: Genesis
    reference: bytes
    addresses: dict[Name, str]


class _TaskPart(Data, frozen=True):
    number: int
    plan: Plan | None  # the first task's is in genesis
    reference: bytes  # as in reference.npz


class _File(Data, frozen=True):
    format: Literal[2]
    genesis: Genesis
    changes: tuple[Seal, ...]
    tasks: tuple[_TaskPart, ...]
    addresses: dict[Name, str]


class Invitation(NamedTuple):
    history: MemberHistory
    tasks: Mapping[int, SharedTask]  # by number: the latest, and any others that the sender has
    addresses: Mapping[str, str]

    @property
    def genesis(self) -> Genesis:
        return self.history.latest.genesis

    def save(self, path: Path) -> None:
        parts = tuple(
            _TaskPart(number, task.plan if number > 1 else None, task.pack_reference())
            for number, task in self.tasks.items()
        )
        changes = tuple(self.history.changes)
        write_new(path, _File(2, self.genesis, changes, parts, dict(self.addresses)))


def load_invitation(path: Path) -> Invitation:
    """Once genesis is trusted, so is all the rest but the addresses, since quorums signed it."""
    try:
        content = read_versioned(path, {1: _FirstFormat, 2: _File})
        if isinstance(content, _FirstFormat):
            first = _TaskPart(1, None, content.reference)
            content = _File(2, content.genesis, (), (first,), content.addresses)
        check_genesis(content.genesis)
        history = MemberHistory(content.genesis, content.changes)
        starts, tasks = dict(enumerate(find_starts(history), 1)), {}
        for number, part in {part.number: part for part in content.tasks}.items():
            require(number in starts, f"the chain has no task {number}")
            task = open_task(part.plan or content.genesis.plan, part.reference, path)
            is_agreed = starts[number].plan_id == (task.plan_id if part.plan else None)
            require(is_agreed, f"task {number} is not the one that was approved")
            tasks[number] = task
        require(len(starts) in tasks, "it lacks the current task")
    except RuleError as error:
        raise UserError(f"{path} is not a sound invitation ({error}); ask for it again") from error
    return Invitation(history, tasks, content.addresses)


def find_starts(history: MemberHistory) -> list[TaskStart]:
    """Of every task, from the first."""
    headers = (read(seal.header, Header) for seal in history.changes)
    starts = (TaskStart(h.height, read(h.approvals[0], Approval).task) for h in headers)
    return [TaskStart(0, None), *(start for start in starts if start.plan_id)]
