"""A proposal is the next task in a file, which one party writes and the others read and approve."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from bqfl.launcher.deploy.handover import SharedTask, open_task, read_versioned, write_new
from bqfl.launcher.deploy.joining import check_role, read_code
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.deploy.shards import Source, check_budget, keep_shard, read_shard, replace_shard
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.changes import add_task, make_change
from bqfl.launcher.setup.stepping import has_named_step
from bqfl.ledger.codec import Data, Hash, Name, sha256
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Plan, Task
from bqfl.ledger.records import Approval
from bqfl.node.process.budget import Budget
from bqfl.node.storage.task_files import TaskFiles, get_spec
from bqfl.qnn.spec import Spec


class _File(Data, frozen=True, tag="proposal"):
    format: Literal[1]
    chain: Hash
    proposer: Name
    number: Annotated[int, Meta(ge=2)]
    follows: Task
    plan: Plan
    reference: bytes  # as in reference.npz


class Proposal(NamedTuple):
    chain: Hash  # of genesis
    proposer: Name  # as the file says; it is not signed
    number: int
    follows: Task  # so that a reader with no home can see what would change
    task: SharedTask

    def save(self, path: Path) -> None:
        write_new(path, _File(1, *self[:4], self.task.plan, self.task.pack_reference()))


def load_proposal(path: Path) -> Proposal:
    try:
        content: _File = read_versioned(path, {1: _File})
        task = open_task(content.plan, content.reference, path)
        get_spec(content.follows)
    except RuleError as error:
        raise UserError(f"{path} is not a sound proposal ({error}); ask for it again") from error
    return Proposal(content.chain, content.proposer, content.number, content.follows, task)


def accept(
    party: Party,
    proposal: Proposal,
    source: Source | None,
    paths: Mapping[str, Path],
    is_waived: bool,
) -> tuple[Approval | None, list[str]]:
    """Puts the task's files in the home, once all is checked. Returns the change to approve, unless
    the task has begun, and what to tell the operator."""
    home, task, number = party.home, proposal.task, proposal.number
    change = _get_change(party, proposal)
    check_role(party.settings, source)
    files = home.get_task_files(number, task.plan_id)
    code = read_code(task.spec, {**_find_code(party, task.spec, files), **paths})
    if change and not has_named_step(task.plan, task.reference, code):
        raise UserError(
            "the proposal's step is not what its strategy and defence give here, so it was altered "
            "or made by another release; ask for it again, with the same release on both sides"
        )
    shard = None
    lines: list[str] = []
    if source:
        shard, lines = read_shard(source, task, party)
    elif files.shard_path.exists():
        shard = files.read_shard()
        lines = [f"keeping the {len(shard.labels):,} samples that you gave for this task"]
    elif party.settings.role == "worker":
        shard, lines = keep_shard(party, task)
    if shard:
        earlier = [budget for budget in party.read_budgets() if budget.number < number]
        budget = Budget(task.spec, files, earlier)
        lines += check_budget(earlier, budget, shard, is_waived, task.reference if change else None)
    is_replacing = not change and files.shard_path.exists()
    add_task(home, number, task.plan, task.reference, None if is_replacing else shard, code)
    if is_replacing and source and shard:
        lines += [line for line in replace_shard(party, shard, is_waived) if line not in lines]
    return change, lines


def _get_change(party: Party, proposal: Proposal) -> Approval | None:
    path, number = party.home.path, proposal.number
    if proposal.chain != party.genesis.hash:
        raise UserError(f"the proposal is for another chain than {path}'s; ask for the right one")
    if number > party.task_number + 1:
        raise UserError(
            f"the proposal is for task {number}, and {path} knows only of task "
            f"{party.task_number}; let `bqfl node {path}` catch up, or `bqfl join` with a fresh "
            "invitation"
        )
    if number > party.task_number:
        if proposal.follows != party.tip.plan.task:
            raise UserError(
                "the proposal misstates the current task, so `bqfl task show` did not tell all "
                "that would change; ask for it again"
            )
        return make_change(party.tip, plan=proposal.task.plan)
    if party.starts[number - 1].plan_id != proposal.task.plan_id:
        raise UserError(f"another proposal has become task {number}; ask for a fresh one")
    if number < party.task_number:
        raise UserError(
            f"task {number} has ended; ask for the proposal of task {party.task_number}"
        )
    return None


def _find_code(party: Party, spec: Spec, given: TaskFiles) -> dict[str, Path]:
    """Those of the task's files that the operator has already given."""
    folders = given, *(party.get_files(number) for number in range(1, party.task_number + 1))
    return {
        kind: path
        for kind, wanted in spec.own_code.items()
        for path in (folder.get_code_path(kind) for folder in folders)
        if path.exists() and sha256(path.read_bytes()) == wanted
    }
