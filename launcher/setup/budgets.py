"""Refuses, at set-up, a change that would break a privacy budget or stall on one."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import encode
from bqfl.ledger.genesis import Genesis, Plan
from bqfl.ledger.state import Chain
from bqfl.node.process.budget import Budget, add_up, get_starts, read_budgets
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Spec

WAIVER = "--give-up-privacy"


def check_more_rounds(chain: Chain, rounds: int) -> None:
    """A task's noise was set for so many updates, and its workers stop after those."""
    if not (privacy := get_spec(chain.task).privacy):
        return
    state = chain.state
    idle_blocks = state.height - state.task_began_at - state.round
    if rounds > (rounds_max := max(chain.task.rounds, privacy.releases - idle_blocks)):
        raise UserError(
            f"the task's privacy budget, --epsilon {privacy.epsilon:g}, pays for {rounds_max} "
            f"rounds and not {rounds}; start another task from its model with --start-from, and "
            "with a greater --epsilon, which is the total for both"
        )


def read_budgets_so_far(home: Home, chain: Chain) -> list[Budget]:
    """If the next block ends the current task. One that still trains may spend all that it has."""
    blocks = chain.next_height - chain.state.task_began_at if chain.is_finished else math.inf
    return read_budgets(home, chain.genesis, get_starts(chain.state), blocks)


def carry_budgets(
    homes: Sequence[Home],
    chain: Chain,
    plan: Plan,
    reference: Samples,
    shards: Mapping[str, Samples],
    is_waived: bool = False,
) -> Plan:
    """For the next task of a run that deals its data anew. Returns the plan to approve.

    A node knows only what its own shards have spent. So the plan gains the most that any of the
    samples has spent, whichever workers held it, on top of what it has from another chain.
    """
    spec, histories = get_spec(plan.task), [read_budgets_so_far(home, chain) for home in homes]
    tasks = sorted((task for history in histories for task in history), key=lambda t: t.number)
    if not spec.privacy and not any(task.spec.privacy for task in tasks):
        return plan
    rows = Rows.of(np.concatenate([shard.inputs for shard in shards.values()]), spec)
    if not is_waived:
        check_promises(tasks, spec, rows, reference)
    if not spec.privacy:
        return plan
    if (spent := add_up(tasks, rows) + (spec.privacy.spent or 0)).any():
        spec = replace(spec, privacy=replace(spec.privacy, spent=tuple(map(float, spent))))
    Budget(spec).get_accountant(next(iter(shards.values())))
    return replace(plan, task=replace(plan.task, learning=encode(spec)))


def carry_start_budgets(
    setup: TaskSetup, shards: Mapping[str, Samples], own: Genesis | None = None
) -> Plan:
    """The task's plan, with what its samples spent on the chain whose model it starts from, unless
    that is its `own`. The model holds what they gave away there."""
    start = setup.task.start_from
    if not (setup.task.epsilon and start and (path := Path(start)).is_dir()):
        return setup.plan
    with StoredChain.longest(path) as stored:
        chain = stored.get_tip()
    if chain.genesis == own:
        return setup.plan
    homes = find_homes(path)
    try:
        return carry_budgets(homes, chain, setup.plan, setup.reference, shards, is_waived=True)
    except LearningError as error:
        raise UserError(f"--start-from brings along the run of {path}, where {error}") from error


def check_promises(
    earlier: Sequence[Budget], spec: Spec, rows: Rows | None, reference: Samples | None
) -> None:
    """Refuses a task that would void an earlier one's guarantee: by training on its samples with
    no budget, or by making them the shared samples that every member reads."""
    if not any(task.spec.privacy for task in earlier):
        return
    if rows and not spec.privacy and (keeper := _find_keeper(earlier, rows)):
        assert keeper.spec.privacy
        raise UserError(
            f"task {keeper.number} kept these samples within epsilon "
            f"{keeper.spec.privacy.epsilon:g}, and a task without --epsilon would void that; "
            f"give it an --epsilon, which is the total for all tasks, or give {WAIVER}"
        )
    private = [task for task in earlier if task.spec.privacy]
    shared = reference and Rows.of(reference.inputs, spec)
    if shared and (count := count_exposed(private, earlier, shared)):
        raise UserError(
            f"{count} of the task's shared samples, which every member reads, were kept within a "
            f"privacy budget until now; keep the earlier task's --data and --seed, or give {WAIVER}"
        )


def _find_keeper(earlier: Sequence[Budget], rows: Rows) -> Budget | None:
    """The latest task with a budget for any of those samples that no task since has given up."""
    for task in reversed(earlier):
        if not task.spec.privacy:
            for shard in task.read_shards():
                is_given_up = find_copies(rows, Rows.of(shard.inputs, task.spec))
                if is_given_up.all():
                    return None
                rows = rows._replace(inputs=rows.inputs[~is_given_up])
        elif task.has_used(rows):
            return task
    return None


def count_exposed(holders: Sequence[Budget], sharers: Sequence[Budget], rows: Rows) -> int:
    """Of those samples, how many are in a shard of `holders`, and shared by none of `sharers`."""
    is_held = np.zeros(len(rows.inputs), bool)
    for task in holders:
        for shard in task.read_shards():
            is_held |= find_copies(rows, Rows.of(shard.inputs, task.spec))
    for task in sharers:
        if shared := task.read_reference():
            is_held &= ~find_copies(rows, Rows.of(shared.inputs, task.spec))
    return int(is_held.sum())
