"""The two states that a chain cannot leave by itself: a fork, and too many muted members."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from bqfl.node.core.waiting import TOO_MANY_MUTED
from bqfl.node.errors import DeadEnd
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.comparison import FORK_CURE, describe_fork
from bqfl.node.status.rebuilding import describe_ways_out
from bqfl.node.status.report import Report
from bqfl.node.storage.home import Home


def check_for_dead_ends(reports: Mapping[Home, Report]) -> None:
    """Cheap enough to call often, as it reads the stores only once a running node complains."""
    has_complaint = any(
        report.responsive and (report.forks or report.waiting_reason == TOO_MANY_MUTED)
        for report in reports.values()
    )
    if has_complaint and (dead_ends := get_dead_ends(reports)):
        raise DeadEnd("\n".join(dead_ends))


def get_dead_ends(reports: Mapping[Home, Report]) -> list[str]:
    """Whether the nodes are running or not."""
    found = describe_fork(list(reports)), *describe_far_forks(reports), _describe_muted(reports)
    return list(filter(None, found))


def describe_far_forks(reports: Mapping[Home, Report]) -> Iterator[str]:
    """Forks that these nodes have found with peers whose homes are elsewhere."""
    here = {report.name for report in reports.values()}
    peers: dict[int, set[str]] = defaultdict(set)
    for report in reports.values():
        for peer in report.forks.keys() - here:
            peers[report.forks[peer]].add(peer)
    for height, names in sorted(peers.items()):
        yield (
            f"the chain forked at height {height}: a quorum also signed another block, held by "
            f"{', '.join(sorted(names))}. With a copy of such a home, {FORK_CURE}"
        )


def _describe_muted(reports: Mapping[Home, Report]) -> str:
    muted = {home: report.name for home, report in reports.items() if report.muted}
    names = set(muted.values())
    for report in reports.values():
        if report.waiting_reason == TOO_MANY_MUTED:
            names.update(report.waiting_for)
    if not names:
        return ""
    sound = (home for home, report in reports.items() if report.head)
    with StoredChain(max(sound, key=lambda home: reports[home].height)) as stored:
        chain = stored.get_tip()
    if len(chain.members.keys() - names) >= chain.quorum:
        return ""
    return (
        f"too many members have forgotten what they signed ({', '.join(sorted(names))}), and the "
        f"rest are no quorum of {chain.quorum}.\n{describe_ways_out(list(muted or reports))}"
    )
