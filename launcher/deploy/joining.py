"""Gives a home what an invitation holds: for the first time, or to bring it up to date."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from bqfl.launcher.deploy.handover import SharedTask
from bqfl.launcher.deploy.invitations import Invitation, find_starts
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.deploy.shards import Source, check_budget, read_shard, replace_shard
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.budgets import check_promises
from bqfl.launcher.setup.changes import add_task
from bqfl.launcher.setup.hosts import parse_addresses
from bqfl.launcher.setup.stepping import has_named_step
from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.node.process.budget import Budget, read_budgets
from bqfl.node.storage.home import Home, Settings
from bqfl.node.storage.store import Store
from bqfl.node.storage.task_files import CODE_KINDS, TaskFiles, read_agreed, write_samples
from bqfl.qnn.data.overlap import Rows
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Spec
from bqfl.qnn.user_code import Code


def join_first(
    home: Home,
    invitation: Invitation,
    source: Source | None,
    paths: Mapping[str, Path],
    is_waived: bool,
) -> list[str]:
    """Genesis comes last, so a join that was refused or cut short can be repeated."""
    settings, task = home.read_settings(), invitation.tasks[max(invitation.tasks)]
    check_role(settings, source)
    if settings.role == "worker" and not source:
        raise UserError("a worker trains on its own samples; give them with --data")
    code = read_code(task.spec, paths)
    shard, lines = read_shard(source, task) if source else (None, [])
    # No refusal, since a chain may be older than this release's way of writing a step.
    if not has_named_step(task.plan, task.reference, code):
        lines.append(
            "warning: the task's step is not what its strategy and defence give here; unless an "
            "earlier release made it, it was altered, so do not start this node"
        )
    if shard:
        check_budget((), Budget(task.spec), shard, is_waived=False)
    home.write_settings(_with_addresses(settings, invitation))
    home.store_path.unlink(missing_ok=True)  # from a join that was cut short
    _add_tasks(home, invitation, shard, code)
    if invitation.history.changes:
        home.write_changes(invitation.history.changes)
    if shard:
        *earlier, _ = read_budgets(home, invitation.genesis, find_starts(invitation.history))
        _inherit_uses(earlier, invitation, settings.name, shard)
        if not is_waived:
            check_promises(earlier, task.spec, Rows.of(shard.inputs, task.spec), None)
    Store.create(home.store_path, invitation.genesis)
    home.write_genesis(invitation.genesis)
    return lines


def join_again(
    party: Party,
    invitation: Invitation,
    source: Source | None,
    paths: Mapping[str, Path],
    is_waived: bool,
) -> list[str]:
    home, before = party.home, party.settings
    if invitation.genesis.hash != party.genesis.hash:
        raise UserError(
            f"{home.path} has joined another chain already; make a new home with `bqfl card`"
        )
    if invitation.history.epoch < party.history.epoch:
        raise UserError(
            f"{home.path} knows of changes that came after this invitation; ask for a fresh one"
        )
    if any(
        ours.header != theirs.header
        for ours, theirs in zip(party.history.changes, invitation.history.changes, strict=False)
    ):
        raise UserError(
            f"the invitation's chain has made other changes than that of {home.path}, so the two "
            "have forked; compare them with `bqfl verify`"
        )
    check_role(before, source)
    task = invitation.tasks[number := max(invitation.tasks)]
    code = read_code(task.spec, paths, is_complete=False)
    shard, lines = read_shard(source, task, party) if source else (None, [])
    home.write_settings(settings := _with_addresses(before, invitation))
    files = _add_tasks(home, invitation, None, code)
    if invitation.history.epoch > party.history.epoch:
        home.write_changes(invitation.history.changes)
    if shard:
        lines += replace_shard(Party(home.path), shard, is_waived)
    lines.append(
        f"{home.path} had joined already, and now knows of task {number} and of these members: "
        + ", ".join(invitation.history.latest.admitted)
    )
    lines += [f"{n} is at {a}" for n, a in settings.peers.items() if before.peers.get(n) != a]
    if before.role == "worker" and not files.shard_path.exists():
        lines.append(f"it has no samples for the task: `bqfl data {home.path} --data PATH`")
    for kind in task.spec.own_code:
        if not files.get_code_path(kind).exists():
            lines.append(f"it lacks the task's {kind}: read that, then join again with --{kind}")
    return lines


def check_role(settings: Settings, source: Source | None) -> None:
    if source and settings.role != "worker":
        raise UserError(
            f"only a worker trains on samples, and {settings.name} is none; drop --data"
        )


def read_code(spec: Spec, paths: Mapping[str, Path], is_complete: bool = True) -> Code:
    """Code is run, so it comes only from files that the operator names."""
    for kind in CODE_KINDS:
        if is_complete and kind in spec.own_code and kind not in paths:
            raise UserError(
                f"the task has a {kind} of its own; read it, then give it with --{kind}"
            )
        if kind in paths and kind not in spec.own_code:
            raise UserError(f"the task has no {kind} of its own; drop --{kind}")
    return {kind: read_agreed(path, kind, spec.own_code[kind]) for kind, path in paths.items()}


def _with_addresses(settings: Settings, invitation: Invitation) -> Settings:
    peers = {name: text for name, text in invitation.addresses.items() if name != settings.name}
    parse_addresses(peers | ({settings.name: settings.advertise} if settings.advertise else {}))
    return replace(settings, peers=settings.peers | peers)


def _add_tasks(home: Home, invitation: Invitation, shard: Samples | None, code: Code) -> TaskFiles:
    """Returns the files of the latest, which the shard and the code are for."""
    *earlier, latest = sorted(invitation.tasks)
    for number in earlier:
        _add_task(home, number, invitation.tasks[number], None, {})
    return _add_task(home, latest, invitation.tasks[latest], shard, code)


def _add_task(
    home: Home, number: int, task: SharedTask, shard: Samples | None, code: Code
) -> TaskFiles:
    if number > 1:
        return add_task(home, number, task.plan, task.reference, shard, code)
    home.write_code(code)
    if shard:
        write_samples(home.shard_path, shard)
    write_samples(home.reference_path, task.reference)
    return home


def _inherit_uses(earlier: list[Budget], invitation: Invitation, name: str, shard: Samples) -> None:
    """New keys under an old name are likely to bring the old samples, and what they have spent."""
    history = invitation.history
    starts, latest = find_starts(history), invitation.tasks[max(invitation.tasks)]
    change_heights = [read(seal.header, Header).height for seal in history.changes]
    for budget in earlier:
        task = invitation.tasks.get(budget.number)
        began_at, ended_at = (start.began_at for start in starts[budget.number - 1 :][:2])
        is_alike = task and _get_form(task) == _get_form(latest)
        during = (history.get_voters(h) for h in change_heights if began_at < h <= ended_at)
        if is_alike and any(name in chain.workers for chain in during):
            with suppress(LearningError):  # then it could not have trained on them
                budget.plan_use(shard).record()
                budget.set_aside(shard)


def _get_form(task: SharedTask) -> object:
    return task.reference.inputs.shape[1:], task.spec.inputs.columns, task.spec.classes
