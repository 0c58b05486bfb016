"""Shows a run: a live table on a terminal, and plain lines anywhere else."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from bqfl.launcher.local.progress import RunState, get_pause
from bqfl.node.status.report import describe_condition, get_condition

_LINE_EVERY_S = 2.0
_COLOURS = {
    "up": "green",
    "starting": "yellow",
    "frozen": "cyan",
    "refused": "red",
    "late": "yellow",
}


class View(Protocol):
    """Where a run shows its progress and its news."""

    def show(self, snapshot: RunState) -> None: ...

    def say(self, line: str) -> None: ...


@contextmanager
def open_view() -> Iterator[View]:
    console = Console(highlight=False)
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield _LiveView(live)
    else:
        yield _PlainView()


def _describe_accuracy(snapshot: RunState) -> str:
    return "-" if snapshot.accuracy is None else f"{snapshot.accuracy:.2%}"


class SilentView:
    def show(self, snapshot: RunState) -> None:
        pass

    def say(self, line: str) -> None:
        pass


class _PlainView:
    def __init__(self) -> None:
        self._last_line = ""
        self._print_at = -math.inf

    def show(self, snapshot: RunState) -> None:
        chain, reports = snapshot.chain, snapshot.reports
        up = sum(get_condition(report) == "up" for report in reports.values())
        muted = [name for name, report in reports.items() if report.muted]
        parts = [
            f"round {chain.state.round}/{chain.task.rounds}",
            f"height {chain.state.height}",
            f"accuracy {_describe_accuracy(snapshot)}",
            f"up {up}/{len(reports)}",
            f"muted {', '.join(muted)}" if muted else "",
            snapshot.miner and f"miner {snapshot.miner}",
            get_pause(reports),
        ]
        line = "  ".join(filter(None, parts))
        if line != self._last_line and snapshot.seconds >= self._print_at:
            self._last_line, self._print_at = line, snapshot.seconds + _LINE_EVERY_S
            self.say(f"{snapshot.seconds:6.1f} s  {line}")

    def say(self, line: str) -> None:
        print(line, flush=True)


class _LiveView:
    def __init__(self, live: Live) -> None:
        self._live = live

    def show(self, snapshot: RunState) -> None:
        pause = Text(get_pause(snapshot.reports), "yellow")
        self._live.update(
            Group(_draw_progress(snapshot), _draw_nodes(snapshot), pause), refresh=True
        )

    def say(self, line: str) -> None:
        self._live.console.print(Text(line))


def _draw_progress(snapshot: RunState) -> RenderableType:
    state, rounds = snapshot.chain.state, snapshot.chain.task.rounds
    line = Table.grid(padding=(0, 2))
    line.add_row(
        ProgressBar(rounds, state.round, width=20),
        f"round {state.round}/{rounds}",
        f"height {state.height}",
        Text(f"accuracy {_describe_accuracy(snapshot)}", "bold"),
        f"{snapshot.seconds:.0f} s",
    )
    return line


def _draw_nodes(snapshot: RunState) -> RenderableType:
    chain, header = snapshot.chain, snapshot.header
    standings = {outcome.worker: outcome.standing for outcome in header.outcomes} if header else {}
    table = Table("node", "state", box=None, padding=(0, 3, 0, 0), header_style="dim")
    for title in ("height", "stake", "reputation"):
        table.add_column(title, justify="right")
    table.add_column("update")
    table.add_column("elected")
    for name, report in snapshot.reports.items():
        member, reputation = chain.members.get(name), chain.state.reputations.get(name)
        condition, standing = get_condition(report), standings.get(name, "")
        posts = ["miner"] * (name == snapshot.miner)
        posts += ["validator"] * bool(header and name in header.election.validators)
        table.add_row(
            name,
            Text(describe_condition(report), _COLOURS.get(condition, "red")),
            str(report.height),
            str(member.stake) if member else "",
            "" if reputation is None else str(reputation),
            Text(standing, _COLOURS.get(standing, "")),
            ", ".join(posts),
        )
    return table
