"""Random faults from fixed seeds, and proof that the checks can fail."""

import random

import pytest
from msgspec.structs import replace

from bqfl.ledger import proofs, state
from bqfl.ledger.consensus import Consensus
from bqfl.node.attacks.liars import LIARS, Flooder
from bqfl.node.core.agreement import Agreement
from bqfl.node.core.backfill import Backfill
from bqfl.node.core.context import Context
from bqfl.node.core.forks import ForkFinder
from bqfl.node.core.history import History
from bqfl.node.core.lost_store import LostStoreGuard
from bqfl.node.core.records import RecordPool
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.wire import Gossip
from bqfl.node.sim import storm
from bqfl.node.sim.checker import InvariantViolation
from bqfl.node.sim.storm import run_storm
from tests.support.stories import advance, running


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_storms(first):
    trained = 0
    for seed in range(first, first + 25):
        print("seed", seed)
        trained += run_storm(seed).chain.state.round >= 2
    assert trained > 18  # the rest lost so many stores that only safety is promised


def test_a_seed_replays_exactly():
    first, second = run_storm(11), run_storm(11)
    assert (first.now, first.chain.state) == (second.now, second.chain.state)
    assert first.random.getstate() == second.random.getstate()


def with_liars(kind):
    world = running()
    for name in ("miner-0", "worker-0"):
        world.processes[name].liar = kind(random.Random(0))
        world.checker.liars.add(name)
    return world


@pytest.mark.parametrize("kind", LIARS)
def test_two_liars_and_a_dead_member_do_not_stop_training(kind):
    world = with_liars(kind)
    world.kill("worker-6")
    assert world.run_until(lambda: world.chain.state.round >= 15, 300)


def test_a_flood_of_future_heights_and_rounds_is_not_kept():
    world = with_liars(Flooder)
    world.kill("worker-3", "worker-4", "worker-5", "worker-6")
    world.run_for(300)
    core = world.processes["worker-1"].core
    assert core.context.dropped["surplus"] > 200 and core.context.dropped["too early"] > 200
    assert len(core.height.held.digests) < 40
    assert core.height.agreement.consensus.round == 0
    world.start()
    advance(world, 3)


def remove_the_lock_rule(patch):
    patch.setattr(Consensus, "get_lock", lambda self: None)


def lower_the_quorum(patch):
    patch.setattr(state, "get_quorum", lambda members, faulty: (members + faulty) // 2)


def skip_persisting(patch):
    def publish(self, record):
        authentic = self.signer.sign(record)
        self.send(self.chain.members, Gossip(authentic.signed))
        return authentic

    patch.setattr(Context, "publish", publish)
    never_notice_a_restore(patch)  # or peers would remind it


def ignore_certificates(patch):
    patch.setattr(Agreement, "add_certified", lambda *_: None)


def let_miners_omit(patch):
    patch.setattr(TransactionPool, "get_omission", lambda *_: None)


def take_the_rebuilt_for_witnesses(patch):
    answer = LostStoreGuard.answer

    def vouch(self, *arguments):
        return replace(answer(self, *arguments), height=self._context.chain.state.height)

    patch.setattr(LostStoreGuard, "answer", vouch)


def never_notice_a_restore(patch):
    patch.setattr(History, "is_forgotten", lambda *_: False)


def believe_any_seal(patch):
    patch.setattr(proofs, "check_quorum", lambda *_: None)


def believe_any_snapshot(patch):
    believe_any_seal(patch)
    patch.setattr(ForkFinder, "on_seal", lambda *_: None)


def never_backfill(patch):
    patch.setattr(Backfill, "advance", lambda *_: None)


SABOTAGES = [
    (remove_the_lock_rule, "fork"),
    (lower_the_quorum, "fork"),
    (skip_persisting, "signed twice"),
    (ignore_certificates, "stall"),
    (let_miners_omit, "censored|stall"),
    (take_the_rebuilt_for_witnesses, "signs blind"),
    (never_notice_a_restore, "signs blind"),
    (believe_any_seal, "false alarm"),
    (believe_any_snapshot, "false snapshot"),
    (never_backfill, "stall"),
]


@pytest.mark.parametrize(("sabotage", "symptom"), SABOTAGES)
def test_storms_catch_a_broken_rule(monkeypatch, sabotage, symptom):
    sabotage(monkeypatch)
    monkeypatch.setattr(storm, "_CALM_S_MAX", 120)
    with pytest.raises(InvariantViolation, match=symptom):
        for seed in (136, *range(200)):  # the first to need the lock, so the search ends sooner
            print("seed", seed)
            run_storm(seed)


def test_a_lost_block_is_caught():
    world = running()
    world.run_for(0.01)
    world.kill("worker-0")
    disk = world.processes["worker-0"].disk
    disk.saved = disk.saved._replace(state=world.checker.chains[1].state)
    with pytest.raises(InvariantViolation, match="lost block"):
        world.start("worker-0")


def test_a_stall_is_caught(monkeypatch):
    monkeypatch.setattr(RecordPool, "get_lacking", lambda *_: iter(()))
    monkeypatch.setattr(storm, "_CALM_S_MAX", 60)
    with pytest.raises(InvariantViolation, match="stall"):
        for seed in range(200):
            run_storm(seed)
