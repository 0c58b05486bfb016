"""A task round by round: what its blocks record, and how each round's model scores."""

import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

import numpy as np

from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Block, Header, Standing, Update
from bqfl.ledger.signing import read
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.store import BlockNotKept
from bqfl.qnn.arrays import Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.scores import Tally

Row = dict[str, Any]


def read_history(stored: StoredChain, last_height: int, samples: Samples | None) -> Iterator[Row]:
    """Of the rounds whose blocks are kept. With `samples`, it scores each round's model too."""
    encoded = stored.classifier.encode_samples(samples) if samples else None
    for header, block in _read_rounds(stored, last_height):
        standings = Counter(outcome.standing for outcome in header.outcomes)
        yield {
            "round": header.rounds_trained,
            "height": header.height,
            "loss": None if stored.spec.privacy else _get_loss(header, block),  # they keep it back
            **{standing: standings[standing] for standing in get_args(Standing)},
            **(validate(stored, unpack_vector(block.parameters), encoded) if encoded else {}),
        }


def validate(stored: StoredChain, parameters: Floats, encoded: Samples) -> Row:
    """The loss is the cross-entropy. Like balanced accuracy, it weighs all classes alike."""
    inputs, labels = encoded
    log_chances = stored.classifier.predictor.log_probabilities(parameters, inputs)
    tally = Tally(stored.spec.classes, labels, log_chances.argmax(axis=1))
    losses = -log_chances[np.arange(len(labels)), labels]
    return {
        "accuracy": tally.scores.accuracy,
        "balanced_accuracy": tally.scores.balanced_accuracy,
        "validation_loss": float(np.average(losses, weights=1 / tally.sizes[labels])),
    }


def _read_rounds(stored: StoredChain, last_height: int) -> Iterator[tuple[Header, Block]]:
    """The blocks that trained, which only the block before each can tell."""
    rounds_at = {stored.began_at: 0}
    for height in stored.store.get_heights():
        if stored.began_at < height <= last_height:
            with suppress(BlockNotKept):  # its node may be pruning as we read
                block = stored.store.get_commit(height).block
                header = read(block.header, Header)
                rounds_at[height] = round = header.rounds_trained
                if round > rounds_at.get(height - 1, round):
                    yield header, block


def _get_loss(header: Header, block: Block) -> float:
    return statistics.mean(
        read(update, Update).loss
        for outcome, update in zip(header.outcomes, block.updates, strict=True)
        if outcome.standing == "accepted"
    )
