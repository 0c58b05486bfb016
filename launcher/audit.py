"""Replays stored chains from genesis, trusting nothing in them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ledger.blocks import apply_commit, check_quorum
from ledger.errors import RuleError, require
from ledger.genesis import Genesis
from ledger.records import Block
from ledger.state import Chain, State
from node.errors import NodeError
from node.home import Home
from node.store import Store


@dataclass
class Finding:
    home: Home
    height: int = 0  # up to which all holds
    problem: str = ""


@dataclass
class _Subject:
    finding: Finding
    genesis: Genesis
    store: Store
    state: State


def audit(homes: Sequence[Home]) -> list[Finding]:
    """Walks all the homes in step, so a block that they share is executed once."""
    findings = [Finding(home) for home in homes]
    with ExitStack() as stores:
        subjects = [s for finding in findings if (s := _open(finding, stores))]
        if not subjects:
            return findings
        hashes = [subject.genesis.hash for subject in subjects]
        chain = Chain.start(subjects[hashes.index(max(hashes, key=hashes.count))].genesis)
        while subjects := [subject for subject in subjects if _goes_on(subject, chain)]:
            chain = _check_next_block(subjects, chain)
    return findings


def _open(finding: Finding, stores: ExitStack) -> _Subject | None:
    try:
        genesis = finding.home.read_genesis()
        store = stores.enter_context(Store(finding.home.store_path))
        return _Subject(finding, genesis, store, store.load(genesis).state)
    except NodeError as error:
        finding.problem = str(error)
        return None


def _goes_on(subject: _Subject, chain: Chain) -> bool:
    finding, height = subject.finding, chain.state.height
    if subject.genesis.hash != chain.genesis.hash:
        finding.problem = "height 0: its genesis is not that of the other homes"
    elif not finding.problem and subject.state.height == height and subject.state != chain.state:
        finding.problem = f"height {height}: its stored state is not what its blocks add up to"
    return not finding.problem and subject.state.height > height


def _check_next_block(subjects: list[_Subject], chain: Chain) -> Chain:
    height, after = chain.next_height, chain
    checked: Block | None = None
    for subject in subjects:
        try:
            commit = subject.store.get_commit(height)
            if commit.block == checked:
                check_quorum(chain, commit.precommits, "precommit", after.state.head)
            else:
                theirs = apply_commit(chain, commit)
                require(
                    not checked or theirs.state == after.state, "other homes hold another block"
                )
                checked, after = commit.block, theirs
            subject.finding.height = height
        except (RuleError, NodeError) as error:
            subject.finding.problem = f"height {height}: {error}"
    return after
