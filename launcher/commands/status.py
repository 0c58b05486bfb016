from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from bqfl.launcher.commands.options import PATH, json_option
from bqfl.launcher.commands.tables import print_json, print_table
from bqfl.launcher.local.dead_ends import get_dead_ends
from bqfl.node.status.report import (
    NOT_PRUNING,
    Report,
    describe_condition,
    describe_loss,
    describe_wait,
    get_condition,
    read_report,
)
from bqfl.node.storage.home import find_homes

_ROUTINE_DROPS = {"stale", "duplicate", "too early", "closed connection"}


@click.command()
@click.argument("path", type=PATH)
@json_option
@click.option("--check", is_flag=True, help="Exit 1 unless every node is up; for health checks.")
def status(path: Path, as_json: bool, check: bool) -> int:
    """Show who is up, how far each is, and what it waits for.

    Also names forks, muted members and those that lack a task's files, says why a link is down,
    and counts late updates and bad messages.
    """
    by_home = {home: read_report(home) for home in find_homes(path)}
    reports, dead_ends = list(by_home.values()), get_dead_ends(by_home)
    if as_json:
        print_json({"nodes": reports, "dead_ends": dead_ends})
    else:
        titles = "node", "role", "state", "pid", "height", "task", "round", "head", ""
        print_table(titles, map(_get_row, reports))
        for remark in (*_get_remarks(reports), *dead_ends):
            click.echo(remark)
    return int(check and any(get_condition(report) != "up" for report in reports))


def _get_row(report: Report) -> tuple[object, ...]:
    doing = "finished" if report.finished else ""
    if report.waiting_reason and get_condition(report) != "frozen":
        doing = describe_wait(report.waiting_reason, report.waiting_for)
    place = report.height, report.task, report.round, report.head[:12]
    return report.name, report.role, describe_condition(report), report.pid or "", *place, doing


def _get_remarks(reports: Sequence[Report]) -> Iterator[str]:
    troubles: dict[tuple[str, str], list[str]] = defaultdict(list)
    approvals: dict[str, set[str]] = defaultdict(set)
    heard = (report.peers_lack for report in reports if report.responsive)
    lacks = {name: lack for each in heard for name, lack in each.items()}
    for name, lack in (lacks | {report.name: report.lacks for report in reports}).items():
        if lack:
            yield f"{name} votes, but cannot work on the task. It lacks: {lack}"
    for report in reports:
        for peer, state in report.links.items():
            if state != "up" and report.responsive:
                troubles[peer, state].append(report.name)
        for change, backers in report.approvals.items():
            approvals[change].update(backers)
        if report.error:
            yield f"{report.name}: {report.error}"
        if report.lost_blocks:
            yield f"{report.name}: {describe_loss(report.lost_blocks)}"
        if report.keep_blocks and report.rules == 1:
            yield f"{report.name}: {NOT_PRUNING}"
        elif report.first_height > 1:
            yield f"{report.name} holds the blocks from {report.first_height} on"
        if report.muted:
            yield (
                f"{report.name} is muted: it has forgotten what it signed, and votes again once "
                "the others have passed every height that it may have signed at"
            )
        if report.epsilon_spent is not None:
            stopped = ", which is all of its budget" if report.has_spent_budget else ""
            yield f"{report.name} has spent epsilon {report.epsilon_spent:.2f}{stopped}"
        if report.late_updates:
            yield f"{report.name}: {report.late_updates} of its updates were late"
        drops = Counter(
            {k: count for k, count in report.dropped.items() if k not in _ROUTINE_DROPS}
        )
        if drops:
            yield f"{report.name} dropped: " + ", ".join(f"{k} {n}" for k, n in drops.most_common())
    for (peer, state), seen_by in sorted(troubles.items()):
        source = seen_by[0] if len(seen_by) == 1 else f"{len(seen_by)} nodes"
        yield f"link from {source} to {peer}: {state}"
    for change, names in approvals.items():
        yield f"proposed: {change}; approved by {', '.join(sorted(names))}"
