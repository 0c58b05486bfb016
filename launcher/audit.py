"""Verifies several homes together, and finds where they disagree."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.errors import RuleError
from bqfl.ledger.proofs import MemberHistory
from bqfl.ledger.records import Header, Seal
from bqfl.ledger.signing import read
from bqfl.node.errors import NodeError
from bqfl.node.status.report import count_lost_blocks, describe_loss, read_last_report
from bqfl.node.status.verifier import Coverage, Replays, Verifier
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store


class Side(NamedTuple):
    """A home's block at a height where another home holds a different one, and both are valid."""

    height: int
    block: Hash
    parent: Hash
    miner: Name
    signers: tuple[Name, ...]


@dataclass
class Finding:
    """What the audit found in one home."""

    home: Home
    height: int = 0  # up to which all that it keeps holds
    problem: str = ""
    sides: list[Side] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(eq=False)
class _Subject:
    finding: Finding
    verifier: Verifier
    lost_blocks: int
    rivals: set[_Subject] = field(default_factory=set)  # known to be on another side of a fork


def audit(homes: Sequence[Home]) -> list[Finding]:
    """Walks the homes in step, so a block that they share is executed once. Follows every fork."""
    findings = [Finding(home) for home in homes]
    with ExitStack() as stores:
        subjects = [s for finding in findings if (s := _open(finding, stores))]
        hashes = [subject.verifier.genesis.hash for subject in subjects]
        for subject, genesis in zip(subjects, hashes, strict=True):
            if genesis != max(hashes, key=hashes.count):
                subject.finding.problem = "height 0: its genesis is not that of the other homes"
        for height in sorted(set().union(*(subject.verifier.heights for subject in subjects))):
            _check_height([s for s in subjects if not s.finding.problem], height)
        for subject in subjects:
            if not subject.finding.problem:
                _check_end(subject)
    return findings


@contextmanager
def _noting(finding: Finding, place: str = "") -> Iterator[None]:
    try:
        yield
    except (RuleError, NodeError) as error:
        finding.problem = f"{place}{error}"


def _open(finding: Finding, stores: ExitStack) -> _Subject | None:
    with _noting(finding):
        genesis, last = finding.home.read_genesis(), read_last_report(finding.home)
        store = stores.enter_context(Store(finding.home.store_path))
        lost_blocks, verifier = count_lost_blocks(last, store), Verifier(genesis, store)
        finding.coverage = verifier.coverage
        return _Subject(finding, verifier, lost_blocks)
    return None


def _check_height(subjects: Sequence[_Subject], height: int) -> None:
    replays: Replays = {}
    seals: dict[_Subject, Seal] = {}
    for subject in subjects:
        with _noting(subject.finding, f"height {height}: "):
            verifier = subject.verifier
            if height in verifier.heights and (seal := verifier.check(height, replays)):
                subject.finding.height, seals[subject] = height, seal
    if len({seal.header.digest() for seal in seals.values()}) > 1:
        _note_sides(seals)


def _note_sides(seals: dict[_Subject, Seal]) -> None:
    """Only where two homes are first seen to differ."""
    parted: set[_Subject] = set()
    for one, other in itertools.permutations(seals, 2):
        if other not in one.rivals and seals[one].header.digest() != seals[other].header.digest():
            one.rivals.add(other)
            parted.add(one)
    for subject in parted:
        signed, signers = seals[subject].header, tuple(v.signer for v in seals[subject].precommits)
        header = read(signed, Header)
        side = Side(header.height, signed.digest(), header.parent, signed.signer, signers)
        subject.finding.sides.append(side)


def _check_end(subject: _Subject) -> None:
    finding, verifier, height = subject.finding, subject.verifier, subject.verifier.state.height
    if subject.lost_blocks:
        finding.problem = f"height {height + 1}: {describe_loss(subject.lost_blocks)}"
    elif finding.sides:
        finding.problem = f"height {finding.sides[0].height}: other homes hold another block"
    with _noting(finding, f"{finding.home.changes_path.name}: "):
        MemberHistory(verifier.genesis, finding.home.read_changes())
    with _noting(finding, f"height {height}: "):
        verifier.check_head()
