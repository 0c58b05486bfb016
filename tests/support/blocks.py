"""Builds blocks by hand, holding every member's key."""

import numpy as np
from msgspec.structs import replace

from bqfl.ledger.blocks import NO_TRANSACTIONS, Contents, Transactions, mine
from bqfl.ledger.codec import pack_vector
from bqfl.ledger.records import Commit, Update, UpdateScore, Verdict, Vote
from bqfl.ledger.signing import Signer
from bqfl.ledger.state import Chain
from bqfl.node.sim.toy import get_identity, make_genesis


def start(**shape):
    return Chain.start(make_genesis(**shape))


def restart(chain, **changes):
    """The same members at a new genesis, with fields of the task or of its screening changed."""
    task = chain.genesis.task
    screening = {name: changes.pop(name) for name in [*changes] if hasattr(task.screening, name)}
    task = replace(task, screening=replace(task.screening, **screening), **changes)
    return Chain.start(replace(chain.genesis, task=task))


def signer(chain, name):
    return Signer(name, get_identity(name), chain.genesis.hash)


def update(chain, worker, values=(1, 2, 3, 4), counts=(5, 5)):
    record = Update(chain.next_height, chain.state.head, counts, 1.0, pack_vector(np.array(values)))
    return signer(chain, worker).sign(record)


def verdicts(chain, updates, score=lambda index, worker: 900, norm=None):
    """`score` is given the validator's place in name order, and the worker.

    `norm` is one for all, or a list by that place.
    """
    norms = norm if isinstance(norm, list) else [norm] * len(chain.election.validators)
    return [
        signer(chain, name).sign(
            Verdict(
                chain.next_height,
                chain.state.head,
                tuple(UpdateScore(u.digest, score(index, u.signer), norms[index]) for u in updates),
            )
        )
        for index, name in enumerate(sorted(chain.election.validators))
    ]


def execute(chain, updates=None, transactions=NO_TRANSACTIONS, **marking):
    updates = [update(chain, worker) for worker in chain.workers] if updates is None else updates
    contents = Contents(updates, verdicts(chain, updates, **marking), transactions)
    return mine(chain, signer(chain, chain.get_proposer(0)), 0, contents)


def certify(chain, block):
    vote = Vote(chain.next_height, 0, "precommit", block.header.digest())
    voters = list(chain.members)[: chain.quorum]
    return Commit(block, tuple(signer(chain, name).sign(vote).signed for name in voters))


def approve(chain, change, plan=None):
    """What a block needs in order to make that change."""
    voters = list(chain.members)[: chain.quorum]
    return Transactions([signer(chain, name).sign(change) for name in voters], plan=plan)
