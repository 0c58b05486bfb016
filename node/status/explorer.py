"""Blocks as plain dictionaries, for people and for JSON."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from bqfl.ledger.genesis import SCORE_MAX, Screening, Task
from bqfl.ledger.records import (
    Approval,
    Header,
    Outcome,
    Standing,
    Transfer,
    Update,
    UpdateScore,
    Verdict,
)
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.report import describe_change
from bqfl.node.storage.store import BlockNotKept
from bqfl.node.storage.task_files import get_spec


def describe_task(task: Task, parameters: bytes) -> dict[str, Any]:
    spec = get_spec(task)
    return {
        "strategy": spec.strategy_name,
        "rounds": task.rounds,
        "seed": task.seed,
        "classes": spec.classes,
        "parameters": len(parameters) // 4,
    }


def describe_genesis(stored: StoredChain) -> dict[str, Any]:
    """With the first task, whichever the chain is on now."""
    genesis, start = stored.genesis, Chain.start(stored.genesis)
    return {
        "height": 0,
        "fingerprint": genesis.hash.hex(),
        **describe_task(genesis.task, genesis.parameters),
        "may_lie": start.faulty_max,
        "quorum": start.quorum,
        "members": [
            {"name": m.name, "role": m.role, "stake": m.stake, "signing_key": m.signing_key.hex()}
            for m in genesis.members
        ],
    }


def summarise_block(stored: StoredChain, height: int) -> dict[str, Any]:
    signed = stored.store.get_header(height)
    header = read(signed, Header)
    return {
        "height": height,
        "hash": signed.digest().hex(),
        "parent": header.parent.hex(),
        "task": stored.get_task_number(height),
        "round": header.rounds_trained,
        "model_hash": header.model_hash.hex(),
        "miner": signed.signer,
        "validators": header.election.validators,
        **{
            standing: [o.worker for o in header.outcomes if o.standing == standing]
            for standing in get_args(Standing)
        },
        "rewards": dict(header.rewards),
        "transactions": _describe_transactions(header),
    }


def summarise_blocks(stored: StoredChain, heights: range) -> Iterator[dict[str, Any]]:
    """Of those whose headers are kept. A running node may drop one at any moment."""
    for height in heights:
        with suppress(BlockNotKept):
            yield summarise_block(stored, height)


def list_changes(stored: StoredChain) -> list[dict[str, Any]]:
    """All that a quorum has approved, even in blocks that are no longer kept."""
    headers = (read(seal.header, Header) for seal in stored.store.get_changes())
    return [
        {
            "height": header.height,
            "change": describe_change(read(header.approvals[0], Approval)),
            "approved_by": [approval.signer for approval in header.approvals],
        }
        for header in headers
    ]


def _describe_transactions(header: Header) -> list[str]:
    lines = [describe_change(read(approval, Approval)) for approval in header.approvals[:1]]
    for signed in header.transfers:
        transfer = read(signed, Transfer)
        lines.append(f"{signed.signer} sends {transfer.amount} to {transfer.to}")
    if header.evidence:
        lines.append(f"{header.evidence.first.signer} is slashed for signing twice")
    return lines


def _explain_refusal(outcome: Outcome, screening: Screening) -> str:
    assert outcome.score is not None
    if outcome.score == -SCORE_MAX:
        return "the lowest score: far too large, empty, a copy, or wholly harmful"
    if outcome.score < screening.score_min:
        return f"its score of {outcome.score} is below {screening.score_min}"
    return f"with this score of {outcome.score}, its reputation is below {screening.reputation_min}"


def _describe_refusal(
    outcome: Outcome, marks: list[tuple[str, UpdateScore]], screening: Screening
) -> dict[str, Any]:
    if outcome.standing != "refused" or outcome.score is None:
        return {}
    # Passing is monotonic in the score, so these validators at least are certain to have failed it.
    failing = max(outcome.score, screening.score_min - 1)
    refusers = [name for name, m in marks if m.update == outcome.update and m.score <= failing]
    return {"refused_by": refusers, "reason": _explain_refusal(outcome, screening)}


def describe_block(stored: StoredChain, height: int) -> dict[str, Any]:
    commit, header = stored.store.get_commit(height), stored.get_header(height)
    marks = [(v.signer, mark) for v in header.verdicts for mark in read(v, Verdict).marks]
    updates = [read(update, Update) for update in commit.block.updates]
    with StoredChain(stored.home, stored.genesis, stored.get_task_number(height)) as its_task:
        screening = its_task.plan.task.screening
    return summarise_block(stored, height) | {
        "proposers": header.election.proposers,
        "precommits": [vote.signer for vote in commit.precommits],
        "updates": [
            {
                "worker": outcome.worker,
                "hash": outcome.update.hex(),
                "standing": outcome.standing,
                "score": outcome.score,
                "marks": {name: m.score for name, m in marks if m.update == outcome.update},
                **_describe_refusal(outcome, marks, screening),
                "loss": update.loss,
                "label_counts": update.label_counts,
            }
            for outcome, update in zip(header.outcomes, updates, strict=True)
        ],
    }
