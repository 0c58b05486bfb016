"""Blocks as plain dictionaries, for people and for JSON."""

from typing import Any, get_args

from launcher.chains import StoredChain
from ledger.records import Approval, Header, Standing, Update, Verdict
from ledger.signing import read
from ledger.state import Chain
from node.report import describe_change


def describe_genesis(stored: StoredChain) -> dict[str, Any]:
    genesis, spec, start = stored.genesis, stored.spec, Chain.start(stored.genesis)
    return {
        "height": 0,
        "fingerprint": genesis.hash.hex(),
        "strategy": spec.strategy,
        "rounds": genesis.task.rounds,
        "seed": genesis.task.seed,
        "classes": spec.classes,
        "parameters": len(genesis.parameters) // 4,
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
        "round": header.rounds_trained,
        "model_hash": header.model_hash.hex(),
        "miner": signed.signer,
        "validators": header.election.validators,
        **{
            standing: [o.worker for o in header.outcomes if o.standing == standing]
            for standing in get_args(Standing)
        },
        "rewards": dict(header.rewards),
        "transactions": sorted({describe_change(read(t, Approval)) for t in header.transactions}),
    }


def describe_block(stored: StoredChain, height: int) -> dict[str, Any]:
    commit, header = stored.store.get_commit(height), stored.get_header(height)
    marks = [(v.signer, mark) for v in header.verdicts for mark in read(v, Verdict).marks]
    updates = [read(update, Update) for update in commit.block.updates]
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
                "loss": update.loss,
                "label_counts": update.label_counts,
            }
            for outcome, update in zip(header.outcomes, updates, strict=True)
        ],
    }
