"""What a node says about itself. A running node keeps it in status.json for other programs."""

import time

import msgspec
from msgspec.structs import replace

from bqfl.ledger.codec import Name
from bqfl.ledger.records import Approval
from bqfl.ledger.state import State
from bqfl.node.errors import NodeError
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store

NOT_PRUNING = (
    "keep_blocks drops nothing yet: under version 1 of the rules a node that has lost its store "
    "needs every block. Members move the chain to version 2 with `bqfl upgrade`"
)

_UNRESPONSIVE_AFTER_S = 5.0


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """One node's place on the chain, and whatever holds it up."""

    name: Name
    role: str
    running: bool = False
    responsive: bool = False
    pid: int | None = None
    height: int = 0
    first_height: int = 1  # it holds every block from this one on
    keep_blocks: int | None = None
    task: int = 1
    rules: int = 1  # their version
    round: int = 0  # of training
    head: str = ""
    finished: bool = False
    muted: bool = False  # it has forgotten what it signed, and may not sign yet
    lacks: str = ""  # what it would need to work on the task
    peers_lack: dict[Name, str] = {}  # the same, as each peer says of itself
    failure: str = ""  # of the task's method, in full, which peers are not told
    lost_blocks: int = 0  # that it had when it last ran, and that its store now lacks
    forks: dict[Name, int] = {}  # the first height at which each of these holds another block
    waiting_for: tuple[Name, ...] = ()
    waiting_reason: str = ""
    links: dict[Name, str] = {}
    late_updates: int = 0
    epsilon_spent: float | None = None
    has_spent_budget: bool = False
    dropped: dict[str, int] = {}
    sent_bytes: int = 0
    approvals: dict[str, tuple[Name, ...]] = {}
    error: str = ""
    written_at: float = 0.0


def describe(name: Name, role: str, state: State, is_muted: bool) -> Report:
    return Report(
        name=name,
        role=role,
        height=state.height,
        task=state.task_number,
        rules=state.rules,
        round=state.round,
        head=state.head.hex(),
        muted=is_muted and any(member.name == name and member.is_voter for member in state.members),
    )


def read_report(home: Home) -> Report:
    """Works whether the node is running, frozen, dead or damaged."""
    pid = home.get_pid()
    report = read_last_report(home)
    if report and pid == report.pid:
        return replace(report, responsive=time.time() < report.written_at + _UNRESPONSIVE_AFTER_S)
    settings = home.read_settings()
    if not home.genesis_path.exists():
        return Report(name=settings.name, role=settings.role, waiting_reason="for `bqfl join`")
    try:
        with Store(home.store_path) as store:
            stored = describe(settings.name, settings.role, store.get_state(), store.is_muted())
            lost_blocks, first_height = count_lost_blocks(report, store), store.first_height
    except NodeError as error:
        return Report(name=settings.name, role=settings.role, error=str(error))
    last = report or stored
    return replace(
        stored,
        running=pid is not None,
        pid=pid,
        finished=last.finished and last.head == stored.head,
        first_height=first_height,
        keep_blocks=settings.keep_blocks or None,
        lost_blocks=lost_blocks,
        forks=last.forks,
        epsilon_spent=last.epsilon_spent,
    )


def read_last_report(home: Home) -> Report | None:
    try:
        return msgspec.json.decode(home.report_path.read_bytes(), type=Report)
    except FileNotFoundError, msgspec.DecodeError:
        return None


def count_lost_blocks(last: Report | None, store: Store) -> int:
    """A node reports a block only after storing it. Read `last` first, in case it is running."""
    if last is None or store.get_silent_through() is None:  # it knows, and is fetching them
        return 0
    return max(0, last.height - store.get_state().height)


def describe_loss(count: int) -> str:
    return (
        f"its store lacks the last {count} blocks that the node had: chain.sqlite is an older "
        "copy, or has lost its -wal file; a node fetches them from its peers, muted meanwhile"
    )


def describe_wait(reason: str, names: tuple[Name, ...]) -> str:
    return f"waiting {reason}" + (f": {', '.join(names)}" if names else "")


def describe_change(change: Approval) -> str:
    parts = [
        change.remove and f"remove {change.remove}",
        change.add and f"add {change.add.name} ({change.add.signing_key.hex()[:8]})",
        change.rules and f"move to version {change.rules} of the rules",
        change.rounds and f"train until round {change.rounds}",
        change.task and f"start the task with plan {change.task.digest.hex()[:16]}",
    ]
    return " and ".join(part for part in parts if part)


def get_condition(report: Report) -> str:
    if report.error:
        return "damaged"
    if not report.running:
        return "down"
    if not report.written_at:
        return "starting"
    return "up" if report.responsive else "frozen"


def describe_condition(report: Report) -> str:
    return get_condition(report) + ", muted" * report.muted
