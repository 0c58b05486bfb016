"""Replays stored chains from genesis, trusting nothing in them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from bqfl.ledger.blocks import apply_commit, check_quorum
from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Block
from bqfl.ledger.state import Chain, State
from bqfl.node.errors import NodeError
from bqfl.node.status.report import count_lost_blocks, describe_loss, read_last_report
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store


class Side(NamedTuple):
    """A home's block at a height where another home holds a different one, and both are valid."""

    height: int
    block: Hash
    miner: Name
    signers: tuple[Name, ...]


@dataclass
class Finding:
    home: Home
    height: int = 0  # up to which all holds
    problem: str = ""
    sides: list[Side] = field(default_factory=list)


@dataclass
class _Subject:
    finding: Finding
    genesis: Genesis
    store: Store
    state: State
    lost_blocks: int


class _Branch(NamedTuple):
    """The homes that agree up to the head of `chain`."""

    chain: Chain
    subjects: list[_Subject]


def audit(homes: Sequence[Home]) -> list[Finding]:
    """Walks the homes in step, so a block that they share is executed once. Follows every fork."""
    findings = [Finding(home) for home in homes]
    with ExitStack() as stores:
        subjects = [s for finding in findings if (s := _open(finding, stores))]
        if not subjects:
            return findings
        hashes = [subject.genesis.hash for subject in subjects]
        start = Chain.start(subjects[hashes.index(max(hashes, key=hashes.count))].genesis)
        branches = [_Branch(start, subjects)]
        while branches:
            chain, subjects = branches.pop()
            branches += _check_next_block([s for s in subjects if _goes_on(s, chain)], chain)
    for finding in findings:
        if finding.sides and not finding.problem:
            finding.problem = f"height {finding.sides[0].height}: other homes hold another block"
    return findings


def _open(finding: Finding, stores: ExitStack) -> _Subject | None:
    try:
        genesis, last = finding.home.read_genesis(), read_last_report(finding.home)
        store = stores.enter_context(Store(finding.home.store_path))
        lost_blocks = count_lost_blocks(last, store)
        return _Subject(finding, genesis, store, store.load(genesis).state, lost_blocks)
    except NodeError as error:
        finding.problem = str(error)
        return None


def _goes_on(subject: _Subject, chain: Chain) -> bool:
    finding, height = subject.finding, chain.state.height
    if subject.genesis.hash != chain.genesis.hash:
        finding.problem = "height 0: its genesis is not that of the other homes"
    elif subject.state.height > height:
        return True
    elif subject.state != chain.state:
        finding.problem = f"height {height}: its stored state is not what its blocks add up to"
    elif subject.lost_blocks:
        finding.problem = f"height {height + 1}: {describe_loss(subject.lost_blocks)}"
    return False


def _check_next_block(subjects: list[_Subject], chain: Chain) -> list[_Branch]:
    """Returns a branch for each valid block that these homes hold at the next height."""
    height = chain.next_height
    blocks: dict[Hash, Block] = {}
    branches: dict[Hash, _Branch] = {}
    sides: list[tuple[Finding, Side]] = []
    for subject in subjects:
        try:
            commit = subject.store.get_commit(height)
            digest = commit.block.header.digest()
            if commit.block == blocks.get(digest):
                check_quorum(chain, commit.precommits, "precommit", digest)
            else:
                branches.setdefault(digest, _Branch(apply_commit(chain, commit), []))
                blocks[digest] = commit.block
        except (RuleError, NodeError) as error:
            subject.finding.problem = f"height {height}: {error}"
            continue
        subject.finding.height = height
        branches[digest].subjects.append(subject)
        signers = tuple(vote.signer for vote in commit.precommits)
        sides.append((subject.finding, Side(height, digest, commit.block.header.signer, signers)))
    if len(branches) > 1:
        for finding, side in sides:
            finding.sides.append(side)
    return list(branches.values())
