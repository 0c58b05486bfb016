"""Carries a run's folder on: to more rounds, or to the next task on the same chain.

The folder's record says what is wanted, and is changed in one step. The homes' approvals follow
from the record and the chain, so a command that was cut short is finished by the next one.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.attacks import get_attacks, set_attack
from bqfl.launcher.setup.budgets import (
    WAIVER,
    carry_budgets,
    carry_start_budgets,
    check_more_rounds,
)
from bqfl.launcher.setup.changes import add_task, approve, make_change
from bqfl.launcher.setup.decisions import Tell
from bqfl.launcher.setup.defaults import get_choices, is_spelled_out, resolve
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.in_memory import InMemory, is_in_memory
from bqfl.launcher.setup.methods import find_code
from bqfl.launcher.setup.record import Setup
from bqfl.launcher.setup.settings import TaskSettings, get_flag, to_settings, to_task
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import BlobId
from bqfl.ledger.genesis import Plan
from bqfl.ledger.state import Chain, read_plan
from bqfl.ledger.transactions.changes import apply_change
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Spec
from bqfl.qnn.user_code import File

_FOR_ONE_TASK = ("attack", "start_from")  # never kept for the next
# Their defaults follow the data.
_FOR_ONE_KIND_OF_DATA = ("label", "ignore", "qubits", "classes", "split")
_FOR_DEALING = ("data", "label", "ignore", "split", "classes_per_worker", "alpha")


class Request(NamedTuple):
    """What a command asks of a folder."""

    task: TaskSettings
    is_next: bool = False  # if not, it is the folder's first or latest task, perhaps longer
    kept: Mapping[str, Any] = {}  # the settings that it takes from the last task
    gives_up_privacy: bool = False
    data: InMemory | None = None  # if `task.data` names no file or data set
    tell: Tell | None = None  # is given the data, if any is read


def decide(
    folder: RunFolder,
    given: Mapping[str, Any],
    next_task: bool = False,
    give_up_privacy: bool = False,
    sums_up: bool = False,
) -> Request:
    """Writes nothing. For a command that `sums_up`, a task is unfinished until it has a summary."""
    if give_up_privacy and not next_task:
        raise UserError(f"{WAIVER} has no effect here: it goes with --next-task; drop it")
    if not folder.is_set_up:
        if next_task:
            raise UserError(
                f"--next-task follows an earlier task, and {folder.path} holds none; "
                "name that run's folder, or drop --next-task"
            )
        return Request(folder.get_task(given))
    chain, setup = _read_tip(folder), folder.read_setup()
    if not next_task:
        return Request(_get_lengthened(folder, chain, given))
    if _is_foreign(setup, chain):
        return _get_next(chain, setup, given, give_up_privacy)
    is_open = _is_pending(setup, chain) or not chain.is_finished
    is_open |= sums_up and not folder.summary_path.exists()
    drops_epsilon = give_up_privacy and setup.task.epsilon and "epsilon" not in given
    if setup.number > 1 and is_open and not (setup.get_differences(given) or drops_epsilon):
        return Request(setup.task)  # the same command again
    _refuse_if_pending(folder, setup, chain)
    return _get_next(chain, setup, given, give_up_privacy)


def prepare(
    folder: RunFolder, request: Request, check: Callable[[Chain], None] = lambda chain: None
) -> Chain:
    """Writes the task's files and the approvals into the homes of a folder that is set up.

    Returns the chain as it will stand once the nodes have made the change, if there is one.
    `check` may refuse that chain, before anything is written.
    """
    folder.settle()
    chain, setup, rounds = _read_tip(folder), folder.read_setup(), request.task.rounds
    if request.is_next:
        _add_next_task(folder, chain, request, check)
    elif rounds > setup.settings["rounds"]:
        if rounds > chain.task.rounds:  # else the members have lengthened it by themselves
            _get_voters(folder, chain)
            check(_foresee(chain, rounds=rounds))
        choices = None if setup.choices is None else setup.choices | {"rounds": rounds}
        folder.change(setup._replace(settings=setup.settings | {"rounds": rounds}, choices=choices))
    return _approve(folder, chain, folder.read_setup())


def _read_tip(folder: RunFolder) -> Chain:
    with StoredChain.longest(folder.path) as stored:
        return stored.get_tip()


def _is_foreign(setup: Setup, chain: Chain) -> bool:
    """Whether the members have started a task by themselves, which the folder has no record of."""
    return setup.number <= chain.state.task_number and setup.plan != chain.state.plan_id


def _is_pending(setup: Setup, chain: Chain) -> bool:
    """Whether the record asks for a change that is not in a block yet."""
    return (setup.number, setup.settings["rounds"]) > (chain.state.task_number, chain.task.rounds)


def _refuse_if_pending(folder: RunFolder, setup: Setup, chain: Chain) -> None:
    """Nodes may have signed the first change already, and would then make it, not the second."""
    if _is_pending(setup, chain):
        raise UserError(
            f"{folder.path} is prepared for task {setup.number} with {setup.settings['rounds']} "
            "rounds, and its chain has yet to make that change; first let its nodes run, as with "
            f"`bqfl run --out {folder.path}`, or bring back the homes that have"
        )


def _get_lengthened(folder: RunFolder, chain: Chain, given: Mapping[str, Any]) -> TaskSettings:
    setup = folder.read_setup({key: value for key, value in given.items() if key != "rounds"})
    if _is_foreign(setup, chain):
        raise UserError(
            f"the members began task {chain.state.task_number} by themselves, so {folder.path} has "
            "no test set for it; start each home with `bqfl node`, or give --next-task"
        )
    if not _is_pending(setup, chain):
        _refuse_edited_code(folder, get_spec(chain.task), given)
    had = setup.settings["rounds"] if _is_pending(setup, chain) else chain.task.rounds
    if (rounds := given.get("rounds", had)) < had:
        raise UserError(
            f"{folder.path} holds another task (--rounds {had}, not {rounds}); --rounds counts "
            f"from the task's start, so give more than {had} to train on, or leave it out to resume"
        )
    if rounds > had:
        _refuse_if_pending(folder, setup, chain)
        check_more_rounds(chain, rounds)
    return replace(setup.task, rounds=rounds)


def _refuse_edited_code(folder: RunFolder, spec: Spec, given: Mapping[str, Any]) -> None:
    """The homes have their own copies, so an edit would be ignored, and seem to have no effect."""
    agreed = {*spec.own_code.values(), *(attack.sha256 for attack in spec.attacks)}
    for path in map(Path, find_code(to_task(given))):
        if path.exists() and File.read(path).sha256 not in agreed:
            raise UserError(
                f"{path} has changed since {folder.path} was set up with it; leave it out to "
                "resume with the old code, add --next-task, or choose another folder"
            )


def _get_next(
    chain: Chain, last: Setup, given: Mapping[str, Any], give_up_privacy: bool
) -> Request:
    roles = Counter(member.role for member in chain.state.members)
    members = {
        "workers": roles["worker"],
        "miners": roles["miner"],
        "byzantine": chain.genesis.byzantine,
        "observe": roles["observer"] > 0,
    }
    if differences := Setup(members, []).get_differences(
        {key: value for key, value in given.items() if key in members}
    ):
        raise UserError(
            f"the next task has the chain's members ({'; '.join(differences)}); "
            "leave those settings out, or change the members first with `bqfl member`"
        )
    choices = get_choices(last.task) if last.choices is None else last.choices
    dropped = {*_FOR_ONE_TASK, *members, *given, *(["epsilon"] if give_up_privacy else [])}
    if (
        Path(given.get("data", last.task.data)).suffix.lower()
        != Path(last.task.data).suffix.lower()
    ):
        dropped.update(_FOR_ONE_KIND_OF_DATA)
    kept = {key: value for key, value in choices.items() if key not in dropped}
    task = resolve(members | {**given}, kept)
    in_use = {key: value for key, value in kept.items() if getattr(task, key) == value}
    return Request(task, True, {} if is_spelled_out(given) else in_use, give_up_privacy)


def describe_kept(request: Request) -> str:
    named = (
        {True: get_flag(key), False: get_flag(f"no_{key}")}[value]
        if isinstance(value, bool)
        else f"{get_flag(key)} {value}"
        for key, values in request.kept.items()
        for value in (values if isinstance(values, tuple | list) else [values])
    )
    return f"kept from the last task: {' '.join(named) or 'only the members'}"


def _get_homes(folder: RunFolder, chain: Chain) -> dict[str, Home]:
    homes = {home.read_settings().name: home for home in find_homes(folder.path)}
    return {name: home for name, home in homes.items() if name in chain.admitted}


def _get_voters(folder: RunFolder, chain: Chain) -> dict[str, Home]:
    voters = {name: h for name, h in _get_homes(folder, chain).items() if name in chain.members}
    if len(voters) < chain.quorum:
        raise UserError(
            f"a change takes {chain.quorum} members' approvals, and {folder.path} holds the homes "
            f"of {len(voters)}; bring the others back into it"
        )
    return voters


def _foresee(chain: Chain, rounds: int | None = None, plan: Plan | None = None) -> Chain:
    return apply_change(chain, make_change(chain, rounds, plan), plan)


def _add_next_task(
    folder: RunFolder, chain: Chain, request: Request, check: Callable[[Chain], None]
) -> None:
    voters = _get_voters(folder, chain)
    if absent := [name for name in chain.workers if name not in voters]:
        raise UserError(
            f"{folder.path} lacks the home of {absent[0]}, so it cannot be dealt its samples; "
            "bring it back, or remove the member with `bqfl member remove`"
        )
    workers = {name: home for name, home in voters.items() if name in chain.workers}
    if is_in_memory(request.task.data) and not request.data:
        task_setup, shards = _keep_samples(folder, chain, request.task, workers)
    else:
        task_setup = TaskSetup(request.task, data=request.data, tell=request.tell)
        shards = task_setup.deal_shards(list(workers))
    homes, is_waived = find_homes(folder.path), request.gives_up_privacy
    plan = carry_start_budgets(task_setup, shards, chain.genesis)
    plan = carry_budgets(homes, chain, plan, task_setup.reference, shards, is_waived)
    check(coming := _foresee(chain, plan=plan))
    number, test = coming.state.task_number, task_setup.dataset.test
    for name, home in _get_homes(folder, chain).items():
        shard = shards.get(name)
        files = add_task(home, number, coming.plan, task_setup.reference, shard, task_setup.code)
        if name not in voters:
            test.save(files.test_path)
    settings = to_settings(task_setup.task)
    folder.change(
        Setup(settings, [], get_choices(request.task), number, coming.state.plan_id), test
    )


def _keep_samples(
    folder: RunFolder, chain: Chain, task: TaskSettings, workers: Mapping[str, Home]
) -> tuple[TaskSetup, dict[str, Samples]]:
    """Data from memory cannot be read again, so the next task finds each sample where it lies."""
    last, current = folder.read_setup(), (chain.state.task_number, chain.state.plan_id)
    files = {name: home.get_task_files(*current) for name, home in workers.items()}
    if _is_foreign(last, chain) or not all(each.shard_path.exists() for each in files.values()):
        raise UserError(f"the homes lack some of {task.data}; give that data again, or other data")
    with StoredChain.longest(folder.path) as stored:
        form, reference = Form.of(stored.spec, stored.reference.inputs.shape[1:]), stored.reference
    shared = form.make_dataset(reference, Samples.load(folder.test_path))
    task_setup = TaskSetup(task, shared, last=get_spec(chain.task))
    if changed := [k for k in _FOR_DEALING if getattr(task_setup.task, k) != getattr(last.task, k)]:
        raise UserError(
            f"the last task's data came from memory, and another {get_flag(changed[0])} needs it "
            "whole; give the data again, or leave that setting out"
        )
    return task_setup, {name: each.read_shard() for name, each in files.items()}


def _approve(folder: RunFolder, chain: Chain, setup: Setup) -> Chain:
    if not _is_pending(setup, chain):
        return chain
    voters, rounds, plan = _get_voters(folder, chain), setup.settings["rounds"], None
    if setup.plan and setup.number > chain.state.task_number:
        rounds, plan = None, _find_plan(setup.plan, voters)
        attacks = get_attacks(setup.task)
        for name, home in voters.items():
            set_attack(home, attacks.get(name))
    change = make_change(chain, rounds, plan)
    for home in voters.values():
        approve(home, change)
    return apply_change(chain, change, plan)


def _find_plan(plan: BlobId, homes: Mapping[str, Home]) -> Plan:
    contents = (home.read_plan(plan) for home in homes.values())
    return read_plan(plan, lambda _: next((c for c in contents if BlobId.of(c) == plan), None))
