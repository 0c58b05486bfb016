"""The one large event in the middle of each storm, and what may be expected after it."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from bqfl.ledger.codec import BlobId, Name
from bqfl.ledger.genesis import CHAIN_FORMAT
from bqfl.ledger.members import get_faulty_max
from bqfl.ledger.records import Approval, Vote
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.core.events import OperatorRequests
from bqfl.node.sim.process import Process
from bqfl.node.sim.toy import ToyLearner, get_identity, get_member, make_plan
from bqfl.node.sim.world import World

_NEWCOMER = "newcomer"


class Outlook(NamedTuple):
    gone: Sequence[Name] = ()  # for good
    can_go_on: bool = True  # if not, the chain may stop, but it must stay safe
    is_met: Callable[[Chain], bool] = lambda chain: True


def lose_members(world: World, dice: random.Random) -> Outlook:
    """Some never come back: often so many that every other vote is needed."""
    chain, honest = world.chain, world.honest
    gone = dice.sample(honest, dice.choice([0, len(honest) - chain.quorum]))
    workers_left = set(honest).difference(gone).intersection(chain.workers)
    return Outlook(gone if len(workers_left) >= chain.updates_min else [])


def change_members(world: World, dice: random.Random) -> Outlook:
    liars, honest = sorted(world.checker.liars), world.honest
    leaver = dice.choice(liars or honest)
    can_shrink = len(liars) - 1 <= get_faulty_max(len(world.processes) - 1, world.genesis.byzantine)
    adds = not can_shrink or dice.random() < 0.6
    removes = not adds or dice.random() < 0.4
    newcomer = get_member(_NEWCOMER, "worker") if adds else None
    change = Approval(0, newcomer, leaver if removes else None)
    for name in honest:
        world.after(
            dice.uniform(0, 2), partial(world.order, name, OperatorRequests(approval=change))
        )
    if adds:
        world.add(_NEWCOMER, get_identity(_NEWCOMER), ToyLearner(_NEWCOMER))
    return Outlook(is_met=lambda chain: chain.state.epoch == 1)


def change_task(world: World, dice: random.Random) -> Callable[[Chain], bool]:
    """Goes beside a twist. Returns a test of whether the change has been made."""
    genesis, plan = world.genesis, b""
    change = Approval(0, rules=CHAIN_FORMAT if genesis.format < CHAIN_FORMAT else None)
    if dice.random() < 0.6:
        plan = make_plan(genesis)
        change = replace(change, task=BlobId.of(plan))
    else:
        change = replace(change, rounds=genesis.task.rounds + 10_000)

    def approve(name: Name) -> None:
        world.order(name, world.processes[name].requests._replace(approval=change, plan=plan))

    for name in world.honest:
        world.after(dice.uniform(0, 6), partial(approve, name))
    return lambda chain: chain.state.epoch == 1


def lose_stores(world: World, dice: random.Random) -> Outlook:
    """Up to three are rebuilt at once, and often hear at first only from members that lag."""
    chain, honest = world.chain, dice.sample(world.honest, len(world.honest))
    count = dice.choice([1, 2, 2, 3])
    victims, others = honest[:count], honest[count:]
    laggards = others[: dice.choice([0, 1, 1]) * (len(chain.members) - chain.quorum)]
    if laggards:
        cut = world.partition(laggards)
        world.run_until(lambda: world.chain.state.height > chain.state.height + 3, 30)
        world.run_for(dice.uniform(0, 2))
        world.filters.remove(cut)
    cut = world.partition(others[len(laggards) :] if laggards else [])
    world.after(dice.uniform(1, 4), partial(world.filters.remove, cut))
    for name in victims:
        world.wipe(name)
        world.start(name)
    return Outlook(can_go_on=_can_spare(world, victims))


def fall_behind(world: World, dice: random.Random) -> Outlook:
    """One member misses blocks that all but another prune, and may lose its store as well."""
    victim, keeper = dice.sample(world.honest, 2)
    for name, process in world.processes.items():
        is_whole = name in (victim, keeper) and process.disk.first_height == 1
        process.disk.keep_blocks = None if is_whole else dice.randint(1, 2)
    cut, goal = world.partition([victim]), world.chain.state.height + 4
    world.run_until(lambda: world.chain.state.height >= goal, 20)
    world.filters.remove(cut)
    world.after(dice.uniform(0, 4), partial(world.filters.remove, world.partition([keeper])))
    if dice.random() < 0.3 and _can_spare(world, [victim]):
        world.wipe(victim)
        world.start(victim)
    return Outlook()


def go_back_in_time(world: World, dice: random.Random) -> Outlook:
    """A backup or a machine's snapshot is restored, once enough members are able to tell."""
    chain, victim = world.chain, dice.choice(world.honest)
    snapshot = world.processes[victim].take_image()
    others = [world.processes[name] for name in world.honest if name != victim]

    def is_detectable() -> bool:
        ahead = [p for p in others if _get_voted_height(p, victim) > snapshot.disk.height + 1]
        return len(ahead) > len(chain.members) - chain.quorum

    if not world.run_until(is_detectable, 20):
        return Outlook()
    world.restore(victim, snapshot, with_memory=dice.random() < 0.5)
    world.start(victim)
    return Outlook(can_go_on=_can_spare(world, [victim]))


def _get_voted_height(witness: Process, voter: Name) -> int:
    votes = witness.disk.saved.history.votes if witness.disk.saved.history else ()
    return next((read(signed, Vote).height for signed in votes if signed.signer == voter), 0)


def _can_spare(world: World, muted: Sequence[Name]) -> bool:
    """Whether the other honest members can train and vote, and vouch for the chain's height."""
    chain, others = world.chain, set(world.honest).difference(muted)
    witnesses = len(chain.members) - chain.quorum + chain.faulty_max + 1
    workers = others.intersection(chain.workers)
    return len(others) >= max(chain.quorum, witnesses) and len(workers) >= chain.updates_min


TWISTS: dict[Callable[[World, random.Random], Outlook], int] = {  # with their weights
    lose_members: 5,
    change_members: 2,
    lose_stores: 2,
    fall_behind: 2,
    go_back_in_time: 1,
}
