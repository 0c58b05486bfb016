"""Helpers for scripted stories in the simulator."""

from bqfl.ledger.codec import BlobId, decode
from bqfl.ledger.records import Approval, Header, Vote
from bqfl.ledger.signing import read
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.records import Gossiped
from bqfl.node.sim.checker import Checker
from bqfl.node.sim.toy import ToyLearner, make_genesis, make_plan
from bqfl.node.sim.world import World, get_kind


def running(seed=0, **shape):
    """Nine members, just after block 3 has reached them all."""
    world = World.of_toys(make_genesis(**shape), seed)
    world.start()
    advance(world, 3)
    return world


def budgeted(releases_max, **shape):
    """Just started, with a privacy budget that pays for so many updates from each worker."""
    world = World.of_toys(make_genesis(**shape))
    for name, process in world.processes.items():
        process.learner = ToyLearner(name, releases_max)
    world.start()
    return world


def restore_all(world, backups):
    """Stops every node and restores those homes, which the checker would rightly object to."""
    world.kill()
    world.checker = Checker(world.genesis)
    world.checker.on_write = world.checker.on_send = lambda *_: None
    for name, backup in backups.items():
        world.restore(name, backup)


def advance(world, blocks, limit_s=600):
    """Runs until every live member has `blocks` more, and returns how long that took."""
    began, goal = world.now, world.chain.state.height + blocks
    live = [p for p in world.processes.values() if p.core and not p.is_frozen]
    assert world.run_until(lambda: all(process.height >= goal for process in live), limit_s)
    return world.now - began


def drop(world, kind, senders=None, receivers=None):
    def matches(sender, receiver, message):
        return (
            (senders is None or sender in senders)
            and (receivers is None or receiver in receivers)
            and get_kind(message) == kind
        )

    world.filters.append(matches)


def get_headers(world, after=0):
    commits = max((process.disk.commits for process in world.processes.values()), key=len)
    return [read(commit.block.header, Header) for commit in commits[after:]]


def get_stored_votes(world, name, step):
    journal = world.processes[name].disk.saved.journal
    records = [decode(signed.body, Gossiped) for signed in journal if signed.signer == name]
    return [record for record in records if isinstance(record, Vote) and record.step == step]


def get_warnings(world, name, words):
    return [warning for warning in world.processes[name].warnings if words in warning]


def approve(world, change, names=None, plan=b""):
    for name in names or world.processes:
        world.order(name, OperatorRequests(approval=change, plan=plan))


def approve_task(world, names=None, **shape):
    plan = make_plan(world.genesis, **shape)
    approve(world, Approval(world.chain.state.epoch, task=BlobId.of(plan)), names, plan)


def finish(world, task, limit_s=60):
    """Runs until every live member has the last round of that task."""

    def is_done(chain):
        return chain.is_finished and chain.state.task_number == task

    live = [process for process in world.processes.values() if process.core]
    assert world.run_until(lambda: all(is_done(process.core.chain) for process in live), limit_s)
