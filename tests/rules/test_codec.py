"""A decoder returns a value that encodes back to the same bytes, or raises one named error."""

import contextlib

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import decode, encode
from bqfl.ledger.errors import EncodingError, RuleError
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Commit, Record, UpdateScore, Vote
from bqfl.node.core.wire import Blocks, Gossip, Message, Status
from tests.support import blocks

CHAIN = blocks.start(workers=3, miners=1)
COMMIT = blocks.certify(CHAIN, blocks.execute(CHAIN).block)
SAMPLES = [
    (encode(Blocks((COMMIT,))), Message),
    (encode(Gossip(COMMIT.precommits[0])), Message),
    (encode(Status(3, True, True, (bytes(32),), address="a:1")), Message),
    (COMMIT.block.header.body, Record),
    (COMMIT.block.updates[0].body, Record),
    (encode(CHAIN.genesis), Genesis),
]
TASK = CHAIN.genesis.task
VOTE = {"type": "vote", "height": 1, "round": 0, "step": "prevote", "block": None}


@st.composite
def mutations(draw, content):
    start = draw(st.integers(0, len(content) - 1))
    end = start + draw(st.sampled_from([0, 1, 1, 1, 5, len(content)]))
    return content[:start] + draw(st.binary(max_size=5)) + content[end:]


def check(content, expected):
    with contextlib.suppress(EncodingError):
        assert encode(decode(content, expected)) == content


@given(st.binary(max_size=200), st.sampled_from([Message, Record, Genesis]))
def test_random_bytes(content, expected):
    check(content, expected)


@settings(max_examples=1000)
@given(st.data(), st.sampled_from(SAMPLES))
def test_mutated_messages(data, sample):
    check(data.draw(mutations(sample[0])), sample[1])


@settings(max_examples=500)
@given(mutations(encode(COMMIT)))
def test_no_mutation_of_a_commit_is_valid(content):
    if content != encode(COMMIT):
        with pytest.raises(RuleError):
            apply_commit(CHAIN, decode(content, Commit))


def test_the_wire_format_is_plain_msgpack():
    assert decode(msgpack.packb(VOTE), Record) == Vote(1, 0, "prevote", None)


@pytest.mark.parametrize(
    "content",
    [
        msgpack.packb(VOTE | {"height": True}),
        msgpack.packb(VOTE | {"height": -1}),
        msgpack.packb(VOTE | {"block": b"short"}),
        msgpack.packb(VOTE | {"extra": 1}),
        msgpack.packb(dict(reversed(VOTE.items()))),
        msgpack.packb(VOTE).replace(b"height\x01", b"height\xcc\x01"),
        msgpack.packb(VOTE) + b"\0",
        b"\x82\xa1x" + b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
    ],
    ids=["bool", "negative", "short", "extra", "order", "overlong", "tail", "deep", "huge"],
)
def test_refused(content):
    with pytest.raises(EncodingError):
        decode(content, Record)


@pytest.mark.parametrize(
    ("value", "field", "allowed", "refused"),
    [
        (Vote(1, 0, "prevote", None), "height", [0, 2**48], [-1, 2**48 + 1]),
        (Vote(1, 0, "prevote", None), "block", [bytes(32)], [bytes(31), bytes(33)]),
        (UpdateScore(bytes(32), 0, None), "score", [-1000, 1000], [-1001, 1001]),
        (COMMIT.precommits[0], "signature", [bytes(64)], [bytes(63), bytes(65)]),
        (CHAIN.genesis.members[0], "link_key", [bytes(32)], [bytes(31), bytes(33)]),
        (TASK.aggregation, "beta1", [0.0, 0.999], [-0.1, 1.0]),
        (TASK.aggregation, "rate", [1e-9, 1e6], [0.0, 1e6 + 1]),
        (TASK.screening, "reputation_memory", [1], [0]),
        (TASK.screening, "weight_multiple_max", [1], [0]),
        (TASK.pay, "slash_percent", [0, 100], [-1, 101]),
    ],
)
def test_the_bounds_of_a_field(value, field, allowed, refused):
    for each in allowed:
        changed = replace(value, **{field: each})
        assert decode(encode(changed), type(value)) == changed
    for each in refused:
        with pytest.raises(EncodingError):
            decode(encode(replace(value, **{field: each})), type(value))
