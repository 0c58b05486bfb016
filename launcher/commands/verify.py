from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from bqfl.launcher.audit import Finding, Side, audit
from bqfl.launcher.commands.options import PATH
from bqfl.launcher.local.dead_ends import describe_far_forks
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home, find_homes


@click.command()
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
def verify(paths: tuple[Path, ...]) -> int:
    """Check every block that a home keeps, and say what could not be checked.

    Replay checks each signature, election, verdict, reward and vote, and aggregates the updates
    again. It begins at genesis, or at a saved state that a quorum signed. Any other block is
    checked against the quorum's signatures.
    Of several homes it checks each one, and that they agree, and shows the sides of a fork.
    Exits 0 only if all holds.
    """
    return print_audit([home for path in paths for home in find_homes(path)])


def print_audit(homes: Sequence[Home], lists_sound_homes: bool = True) -> int:
    findings = audit(homes)
    for finding in findings:
        if finding.problem:
            click.echo(f"{finding.home.path}: FAILED: {finding.problem}")
        elif lists_sound_homes:
            click.echo("\n  ".join(_describe_coverage(finding)))
    far_forks = list(describe_far_forks({home: read_report(home) for home in homes}))
    for line in (*_describe_forks(findings), *far_forks):
        click.echo(line)
    if far_forks or any(finding.problem for finding in findings):
        return 1
    if len(findings) > 1:
        is_partial = any(finding.coverage.missing for finding in findings)
        where = " wherever two keep the same height" * is_partial
        click.echo(f"all {len(findings)} chains are valid and agree{where}")
    return 0


def _describe_coverage(finding: Finding) -> Iterator[str]:
    path, coverage = finding.home.path, finding.coverage
    if not coverage.sealed and not coverage.missing:
        yield f"{path}: {finding.height} blocks hold"
    else:
        count = sum(map(len, coverage.replayed + coverage.sealed))
        yield f"{path}: {count} of {finding.height} blocks hold, and so does the state at its head"
        for title, spans in (
            ("replayed", coverage.replayed),
            ("not replayed, but signed by a quorum and intact", coverage.sealed),
            ("not kept, so not checked", coverage.missing),
        ):
            if spans:
                yield f"{title}: {', '.join(map(_describe_span, spans))}"
    for what in coverage.unfetched:
        yield f"not yet fetched, so not checked: {what}"


def _describe_span(span: range) -> str:
    return f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0])


def _describe_forks(findings: Sequence[Finding]) -> Iterator[str]:
    forks: dict[int, dict[bytes, list[tuple[Finding, Side]]]] = defaultdict(dict)
    for finding in findings:
        for side in finding.sides:
            forks[side.height].setdefault(side.block, []).append((finding, side))
    for height, blocks in sorted(forks.items()):
        parents = {side.parent for held in blocks.values() for _, side in held}
        where = "at" if len(parents) == 1 else "at or before"
        yield f"the chain forked {where} height {height}, where a quorum signed each of these:"
        signers = [{name for _, side in held for name in side.signers} for held in blocks.values()]
        for (block, held), names in zip(blocks.items(), signers, strict=True):
            yield f"  block {block.hex()}"
            yield f"    mined by   {held[0][1].miner}"
            yield f"    signed by  {', '.join(sorted(names))}"
            for finding, _ in held:
                yield f"    held by    {finding.home.path}, valid up to height {finding.height}"
        twice = {name for names in signers for name in names if sum(name in s for s in signers) > 1}
        yield f"  signed more than one: {', '.join(sorted(twice))}"
