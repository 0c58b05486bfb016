"""Shows a run: a live table on a terminal or in a notebook, and plain lines anywhere else."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from bqfl.launcher.local.progress import RunState, get_pause
from bqfl.launcher.scoring import describe_accuracies, describe_recall
from bqfl.node.status.report import describe_condition, get_condition

_LINE_EVERY_S = 2.0
_REDRAW_EVERY_S = 1.0  # in a notebook, whose page must lay itself out again each time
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
def open_view(stderr: bool = False) -> Iterator[View]:
    console = Console(highlight=False, stderr=stderr)
    if console.is_jupyter:
        yield _NotebookView()
    elif console.is_terminal and not console.is_dumb_terminal:
        # Redirecting would move what the program itself prints to the console's stream.
        with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
            yield _LiveView(live)
    else:
        yield _PlainView(console.file)


class SilentView:
    def show(self, snapshot: RunState) -> None:
        pass

    def say(self, line: str) -> None:
        pass


class _PlainView:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._last_line = ""
        self._print_at = -math.inf

    def show(self, snapshot: RunState) -> None:
        chain, reports, scores = snapshot.chain, snapshot.reports, snapshot.scores
        up = sum(get_condition(report) == "up" for report in reports.values())
        muted = [name for name, report in reports.items() if report.muted]
        parts = [
            f"round {chain.state.round}/{chain.task.rounds}",
            f"height {chain.state.height}",
            describe_accuracies(scores) if scores else "accuracy -",
            describe_recall(scores.recall, count_max=1) if scores else "",
            f"up {up}/{len(reports)}",
            f"muted {', '.join(muted)}" if muted else "",
            snapshot.miner and f"miner {snapshot.miner}",
            get_pause(reports),
        ]
        line = "  ".join(filter(None, parts))
        is_due = snapshot.seconds >= self._print_at or chain.is_finished
        if line != self._last_line and is_due:
            self._last_line, self._print_at = line, snapshot.seconds + _LINE_EVERY_S
            self.say(f"{snapshot.seconds:6.1f} s  {line}")

    def say(self, line: str) -> None:
        print(line, file=self._file, flush=True)


class _LiveView:
    def __init__(self, live: Live) -> None:
        self._live = live

    def show(self, snapshot: RunState) -> None:
        self._live.update(_draw(snapshot), refresh=True)

    def say(self, line: str) -> None:
        self._live.console.print(Text(line))


class _NotebookView:
    """Replaces one output of the cell, again and again. Rich's `Live` would need ipywidgets."""

    def __init__(self) -> None:
        self._output: Any = None
        self._draw_at = -math.inf

    def show(self, snapshot: RunState) -> None:
        if snapshot.seconds < self._draw_at and not snapshot.chain.is_finished:
            return
        self._draw_at = snapshot.seconds + _REDRAW_EVERY_S
        if self._output:
            self._output.update(_draw(snapshot))
        else:
            notebook = importlib.import_module("IPython.display")  # the kernel's, and not ours
            self._output = notebook.display(_draw(snapshot), display_id=True)

    def say(self, line: str) -> None:
        print(line, flush=True)


def _draw(snapshot: RunState) -> Table:
    page, scores = Table.grid(), snapshot.scores
    page.add_row(_draw_progress(snapshot))
    page.add_row(Text(describe_accuracies(scores) if scores else "accuracy -", "bold"))
    page.add_row(Text(describe_recall(scores.recall) if scores else ""))
    page.add_row(_draw_nodes(snapshot))
    page.add_row(Text(get_pause(snapshot.reports), "yellow"))
    return page


def _draw_progress(snapshot: RunState) -> RenderableType:
    state, rounds = snapshot.chain.state, snapshot.chain.task.rounds
    line = Table.grid(padding=(0, 2))
    line.add_row(
        ProgressBar(rounds, state.round, width=20),
        f"round {state.round}/{rounds}",
        f"height {state.height}",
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
