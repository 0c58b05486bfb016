"""One core of four (quorum three), handed each message by the test, for rules that stories blur."""

import pytest
from msgspec.structs import replace

from bqfl.ledger.blocks import Contents, mine
from bqfl.ledger.records import Approval, Evidence, Header, Proposal, Update, Vote
from bqfl.ledger.signing import Signer, read
from bqfl.ledger.state import Chain
from bqfl.node.core.events import LinkChanged, Received, Saved
from bqfl.node.core.limits import PATIENCE_S, START_WAIT_S
from bqfl.node.core.machine import Core
from bqfl.node.core.wire import (
    Backlog,
    Certificate,
    GetSeal,
    GetUpdates,
    Gossip,
    Recalled,
    Status,
)
from bqfl.node.sim.process import Disk
from bqfl.node.sim.toy import get_identity, make_genesis
from tests.support.stories import advance, running

GENESIS = make_genesis(workers=3, miners=1)
CHAIN = Chain.start(GENESIS)
MINER, SECOND, THIRD, ME = CHAIN.election.proposers
OTHERS = MINER, SECOND, THIRD
SIGNERS = {name: Signer(name, get_identity(name), GENESIS.hash) for name in CHAIN.members}


def sign(name, record):
    return SIGNERS[name].sign(record).signed


def boot(answering=OTHERS, silent_through=0):
    disk = Disk(Saved(CHAIN.state, silent_through=silent_through))
    core = Core(GENESIS, SIGNERS[ME], disk.saved, disk, PATIENCE_S, 0)
    core.step(0, [LinkChanged(name, True) for name in OTHERS])
    core.step(0, [Received(name, Status(0, False, False)) for name in OTHERS])
    core.step(0, [Received(name, Recalled(0, (), None)) for name in answering])
    return core


def tell(core, peer, message):
    """Returns what the core says in reply, besides its status."""
    sends = core.step(core.context.now, [Received(peer, message)]).sends
    return [reply for _, reply in sends if not isinstance(reply, Status)]


def make_header(updates=()):
    return mine(CHAIN, SIGNERS[MINER], 0, Contents(updates, ())).block.header


def certify(header, proposer=MINER):
    prevotes = tuple(sign(name, Vote(1, 0, "prevote", header.digest())) for name in OTHERS)
    return Certificate(sign(proposer, Proposal(1, 0, header, ())), prevotes)


def get_certified(core):
    return core.height.agreement.consensus.get_block_to_repeat()


def test_a_certificate_brings_its_block_and_the_updates_are_fetched():
    core = boot()
    update = SIGNERS[SECOND].sign(Update(1, GENESIS.hash, (1, 1), 1.0, GENESIS.parameters))
    header = make_header([update])
    for _ in range(2):
        assert tell(core, THIRD, certify(header)) == [GetUpdates((update.digest,))]
    assert len(core.height.agreement._incomplete) == 1
    tell(core, THIRD, Gossip(update.signed))
    assert get_certified(core) == (0, header.digest())


def test_a_certificate_cannot_take_another_proposers_turn():
    core = boot()
    tell(core, THIRD, certify(make_header(), proposer=THIRD))
    assert core.context.dropped["against the rules"] == 1 and not get_certified(core)


def test_an_old_block_needs_its_prevotes_to_be_proposed_again():
    core = boot()
    tell(core, SECOND, Gossip(sign(SECOND, Proposal(1, 1, make_header(), ()))))
    assert core.context.dropped["invalid block"] == 1


def test_a_quorums_approvals_count_when_only_one_peer_passes_them_on():
    core = boot()
    approvals = tuple(sign(name, Approval(0, remove=ME)) for name in OTHERS)
    tell(core, SECOND, Status(0, True, True, backlog=Backlog(approvals)))
    assert core.pool.get_backlog().approvals == approvals


def offend(name, round=0):
    return Evidence(*(sign(name, Vote(1, round, "prevote", block)) for block in (None, bytes(32))))


def test_an_offender_cannot_swap_the_evidence_against_it():
    core = boot()
    for round in 0, 1:
        tell(core, SECOND, Status(0, True, True, backlog=Backlog(evidence=offend(SECOND, round))))
    assert core.pool.evidence == offend(SECOND)


def test_a_block_may_bring_evidence_that_we_have_not_seen():
    header = replace(read(make_header(), Header), evidence=offend(SECOND))
    assert boot().pool.get_omission(header) is None


def test_a_seal_that_we_do_not_have_gets_no_answer():
    assert tell(boot(), SECOND, GetSeal(1)) == []


@pytest.mark.parametrize(
    ("answering", "signs_in_the_end"), [(OTHERS[:1], False), (OTHERS[:2], True)]
)
def test_a_node_waits_for_every_answer_and_then_still_needs_a_quorum(answering, signs_in_the_end):
    core = boot(answering)
    assert not core.store_guard.may_sign
    core.step(START_WAIT_S, [])
    assert core.store_guard.may_sign == signs_in_the_end


def test_silence_includes_its_last_height():
    assert not boot(silent_through=1).store_guard.may_sign


@pytest.mark.parametrize(("asked_at", "silent_through"), [(0, None), (1, 2)])
def test_heights_count_only_if_asked_for_after_we_learned_of_the_loss(asked_at, silent_through):
    core = boot()
    core.step(1, [Received(MINER, Gossip(sign(ME, Vote(1, 0, "prevote", None))))])
    core.step(2, [Received(name, Recalled(asked_at, (), 0)) for name in OTHERS])
    assert core.store_guard.muted_through == silent_through


def test_a_peers_precommit_is_later_than_its_prevote():
    core = boot()
    votes = [sign(SECOND, Vote(1, 0, step, None)) for step in ("precommit", "prevote")]
    for vote in votes:
        tell(core, SECOND, Gossip(vote))
    assert core.context.history.get_latest_vote(SECOND) == votes[0]


def test_an_old_record_cannot_mute_a_node_again_for_heights_that_it_sat_out():
    core = boot(silent_through=None)
    core.step(1, [Received(name, Recalled(1, (), 0)) for name in OTHERS])
    tell(core, MINER, Gossip(sign(ME, Vote(2, 0, "prevote", None))))
    assert core.store_guard.muted_through == 2


def test_no_record_goes_to_a_peer_that_has_not_answered():
    core, record = boot(OTHERS[:2]), Gossip(sign(ME, Vote(1, 0, "prevote", None)))
    assert core._select(OTHERS, record) == OTHERS[:2]


def test_a_bad_block_gets_a_prevote_for_none_at_once():
    header = replace(read(make_header(), Header), model_hash=bytes(32))
    replies = tell(boot(), MINER, Gossip(sign(MINER, Proposal(1, 0, sign(MINER, header), ()))))
    assert replies == [Gossip(sign(ME, Vote(1, 0, "prevote", None)))]


def test_a_member_that_missed_the_quorum_is_shown_it():
    core, certificate = boot(), certify(make_header())
    tell(core, MINER, certificate)
    replies = tell(core, THIRD, Gossip(sign(THIRD, Vote(1, 0, "precommit", None))))
    assert [reply.proposal for reply in replies] == [certificate.proposal]


def test_statuses_with_a_strange_head_cannot_make_us_search_without_pause():
    core = running(workers=3, miners=1).processes[ME].core
    status = Status(1, True, True, head=bytes(32))
    core.step(core.context.now + 3, [])
    assert [tell(core, SECOND, status) for _ in range(2)] == [[GetSeal(1)], []]


def test_the_witness_lets_go_of_old_heights():
    world = running(workers=3, miners=1)
    advance(world, 3)
    assert len(world.processes[ME].core._detector._seen) <= 3


def test_a_link_that_comes_up_again_needs_new_answers():
    core, record = boot(), Gossip(sign(ME, Vote(1, 0, "prevote", None)))
    core.step(1, [LinkChanged(MINER, True)])
    assert core._select((MINER,), record) == ()


def test_another_record_at_the_height_where_we_last_signed_is_a_forgotten_one():
    history = boot().context.history
    history.on_signed(5, b"ours")
    assert history.is_forgotten(5, b"other") and not history.is_forgotten(5, b"ours")


def test_an_offender_may_go_out_of_turn_again_once_the_queue_has_moved():
    pool, header = boot().pool, read(make_header(), Header)
    for name in MINER, SECOND:
        pool.add_evidence(offend(name))
    for evidence in offend(THIRD), offend(MINER), None, None:
        pool.on_commit(replace(header, evidence=evidence))
    assert pool.get_omission(header) == "punishment"
    assert pool.get_omission(replace(header, evidence=offend(THIRD))) is None
