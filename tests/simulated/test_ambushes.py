"""Liars that send only what the rules allow, but at the worst size, time or place."""

from msgspec.structs import replace

from bqfl.ledger.blocks import Contents, Transactions, mine
from bqfl.ledger.records import (
    Approval,
    Evidence,
    Proposal,
    Signed,
    Update,
    UpdateScore,
    Verdict,
    Vote,
)
from bqfl.node.attacks.liars import _get_own_record, _gossip
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.wire import Blocks, Certificate, Gossip
from bqfl.node.sim.collusion import Conspiracy, Stonewall, Tactic
from tests.support.stories import advance, drop, running


class Bloat(Tactic):
    """Has members lock on a block so large that no prevotes fit beside it in a proposal."""

    def distort(self, core, peer, message):
        record = _get_own_record(core, message)
        if not isinstance(record, Proposal | Vote):
            return [] if isinstance(message, Blocks) else [message]
        if record.round or record.height != core.chain.next_height:
            return []
        spare = core.context.limits.record_bytes_max - len(self._propose(core, 0).record.body)
        proposal = self._propose(core, spare - 10)
        block = _get_own_record(core, proposal).header.digest()
        if isinstance(record, Proposal):
            return [proposal]
        return [_gossip(core, replace(record, block=block if record.step == "prevote" else None))]

    def _propose(self, core, padding):
        signer, height = core.context.signer, core.chain.next_height
        junk = (Signed(signer.name, body, bytes(64)) for body in (b"x", bytes(padding)))
        evidence = Evidence(*(signer.sign(Proposal(height, 9, j, ())).signed for j in junk))
        contents = Contents(*core.height.collection.get_contents(), Transactions(evidence=evidence))
        header = mine(core.chain, signer, 0, contents).block.header
        return _gossip(core, Proposal(height, 0, header, ()))


def test_a_block_too_large_to_propose_again_gets_no_votes():
    world = running(workers=3, miners=1)
    Conspiracy(world, ["miner-0"], [Bloat])
    for kind in "proposal", "certificate":  # a brief fault, so that the first round fails
        drop(world, kind, receivers=["worker-2"])
    world.run_for(3)
    world.filters.clear()
    advance(world, 1, limit_s=60)


class Reruns(Tactic):
    """Answers every request for blocks at once, with one that the peer already has."""

    def distort(self, core, peer, message):
        first = self.world.processes[core.context.me].disk.commits[0]
        return [Blocks((first,)) if isinstance(message, Blocks) else message]


def test_a_liar_that_serves_old_blocks_does_not_keep_a_laggard_behind():
    world, laggard = running(workers=3, miners=1), "worker-0"
    Conspiracy(world, ["worker-1"], [Reruns])
    world.kill(laggard)
    advance(world, 5)
    drop(world, "blocks", senders=world.honest)  # so that each honest peer fails it once
    drop(world, "update")
    world.network.delay_s = (0.02, 0.03)  # or the liar's own core would ration its answers
    world.start(laggard)
    world.run_for(5)
    del world.filters[0]
    goal = world.chain.state.height
    assert world.run_until(lambda: world.processes[laggard].height >= goal, 10)


class Discord(Tactic):
    """Shows each of two camps one accepted update that the other camp takes for late.

    Each camp then refuses the other's blocks as censored, until every member has had a turn.
    """

    def distort(self, core, peer, message):
        record, chain = _get_own_record(core, message), core.chain
        if peer in self.world.checker.liars or not isinstance(message, Gossip | Certificate):
            return [message]
        if record is None or record.height != chain.next_height:
            return []
        honest = sorted(self.get_honest(core), key=chain.election.validators.__contains__)
        camp = honest.index(peer) % 2
        match record:
            case Update():
                record = replace(record, loss=float(camp))
            case Verdict():
                worker = self.world.processes[f"worker-{camp}"].signer
                update = core.height.collection.updates[worker.name].record
                digest = worker.sign(replace(update, loss=float(camp))).digest
                record = replace(record, marks=(UpdateScore(digest, record.marks[0].score, None),))
            case Vote() if chain.get_proposer(record.round) in honest:
                record = replace(record, block=None)
        return [_gossip(core, record)]


def test_a_miner_cannot_keep_its_removal_out_by_failing_a_whole_lap_of_rounds():
    world = running(workers=9, miners=1)
    Conspiracy(world, ["miner-0", "worker-0", "worker-1"], [Stonewall, Discord])
    for name in world.honest:
        world.order(name, OperatorRequests(approval=Approval(0, remove="miner-0")))
    assert world.run_until(lambda: world.chain.state.epoch or world.chain.state.height == 8, 300)
    assert "miner-0" not in world.chain.members
