"""One random story from one seed: a storm of faults, then calm, in which the chain must advance.

Each seed switches on its own subset of faults, so that rare combinations come up often.
"""

import random
from collections.abc import Callable
from functools import partial

from ledger.codec import Name
from ledger.members import get_faulty_max, get_quorum
from ledger.records import Approval, Transfer
from node.attacks.liars import LIARS
from node.core.events import Orders
from node.sim.checker import BrokenPromise
from node.sim.toy import ToyLearner, get_identity, get_member, make_genesis
from node.sim.world import Weather, World

_SHAPES = [(3, 1, None)] * 4 + [(3, 2, None), (2, 1, 0), (4, 1, 0), (5, 2, None), (7, 2, None)]
_KINDS = ("update", "verdict", "proposal", "prevote", "precommit", "status", "blocks")
_STORM_S = 12.0
_CALM_S_MAX = 600.0
_NEWCOMER = "newcomer"


def run_storm(seed: int) -> World:
    """Raises `BrokenPromise` if safety fails at any time, or progress fails in the calm."""
    dice = random.Random(f"storm {seed}")
    workers, miners, byzantine = dice.choice(_SHAPES)
    world = World.of_toys(make_genesis(workers, miners, byzantine, seed=seed), seed)
    names, chain = list(world.processes), world.chain
    for name in dice.sample(names, dice.randint(0, chain.faulty_max)):
        world.processes[name].liar = dice.choice(LIARS)(random.Random(dice.random()))
        world.checker.liars.add(name)
    for process in world.processes.values():
        process.training_s = dice.uniform(0.3, 1.5)
        world.after(dice.uniform(0, 0.5), partial(world.start, process.name))

    world.weather = _draw_weather(dice)
    faults = [fault for fault in _FAULTS if dice.random() < 0.6]
    for _ in range(dice.randint(1, 8) if faults else 0):
        world.after(dice.uniform(0.5, _STORM_S), partial(dice.choice(faults), world, dice))
    for _ in range(dice.choice([0, 0, 2])):
        sender, receiver = dice.sample(names, 2)
        world.processes[sender].orders = Orders(
            transfer=Transfer(0, receiver, dice.randint(1, 12_000))
        )
    twist = dice.choices([_lose_members, _change_members, _lose_store], [6, 2, 2])[0]
    world.run_for(dice.uniform(1, _STORM_S))
    gone = twist(world, dice)
    world.run_for(_STORM_S - world.now)
    _calm(world, gone)
    return world


def _draw_weather(dice: random.Random) -> Weather:
    return Weather(
        delay_s=(0.001, dice.choice([0.005, 0.05, 0.4])),
        loss={kind: dice.choice([0, 0, 0, 0.05, 0.3, 0.6]) for kind in _KINDS},
        duplication=dice.choice([0, 0.2]),
        straggling=dice.choice([0, 0, 0.05]),
        crashing=dice.choice([0, 0, 0.02, 0.1]),
    )


def _pick_some(world: World, dice: random.Random) -> list[Name]:
    return dice.sample(list(world.processes), dice.randint(1, len(world.processes)))


def _get_duration_s(world: World, dice: random.Random) -> float:
    return min(dice.uniform(0.1, 8), _STORM_S - world.now)


def _crash(world: World, dice: random.Random) -> None:
    for name in _pick_some(world, dice):
        world.kill(name)
        world.after(_get_duration_s(world, dice) / 2, partial(world.start, name))


def _freeze(world: World, dice: random.Random) -> None:
    name = dice.choice(list(world.processes))
    world.freeze(name)
    world.after(_get_duration_s(world, dice), partial(world.freeze, name, False))


def _partition(world: World, dice: random.Random) -> None:
    cut = world.partition(_pick_some(world, dice), is_one_way=dice.random() < 0.4)
    world.after(_get_duration_s(world, dice), partial(world.filters.remove, cut))


_FAULTS: tuple[Callable[[World, random.Random], None], ...] = (_crash, _freeze, _partition)


def _get_honest(world: World) -> list[Name]:
    return [name for name in world.processes if name not in world.checker.liars]


def _lose_members(world: World, dice: random.Random) -> list[Name]:
    """Picks members that never come back: often so many that every other vote is needed."""
    chain, honest = world.chain, _get_honest(world)
    gone = dice.sample(honest, dice.choice([0, len(honest) - chain.quorum]))
    workers_left = set(honest).difference(gone).intersection(chain.workers)
    return gone if len(workers_left) >= chain.updates_min else []


def _change_members(world: World, dice: random.Random) -> list[Name]:
    liars, honest = sorted(world.checker.liars), _get_honest(world)
    leaver = dice.choice(liars or honest)
    can_shrink = len(liars) - 1 <= get_faulty_max(len(world.processes) - 1, world.genesis.byzantine)
    adds = not can_shrink or dice.random() < 0.6
    removes = not adds or dice.random() < 0.4
    newcomer = get_member(_NEWCOMER, "worker") if adds else None
    change = Approval(0, newcomer, leaver if removes else None)
    for name in honest:
        world.after(dice.uniform(0, 2), partial(world.order, name, Orders(approval=change)))
    if adds:
        world.add(_NEWCOMER, get_identity(_NEWCOMER), ToyLearner(_NEWCOMER))
    return []


def _lose_store(world: World, dice: random.Random) -> list[Name]:
    chain, others = world.chain, len(_get_honest(world)) - 1
    count, faulty_max = len(chain.members), chain.faulty_max
    witnesses = count - get_quorum(count, faulty_max) + faulty_max + 1
    victim = dice.choice(_get_honest(world))
    workers_left = set(_get_honest(world)).intersection(chain.workers) - {victim}
    can_go_on = others >= max(chain.quorum, witnesses) and len(workers_left) >= chain.updates_min
    if can_go_on and chain.state.height > 0:
        world.wipe(victim)
        world.start(victim)
    return []


def _calm(world: World, gone: list[Name]) -> None:
    """The liars go on lying."""
    world.weather = Weather()
    world.run_for(5)  # for restarts and thaws that are still due
    world.start()
    if gone:
        world.kill(*gone)
        for name in world.processes:
            world.order(name, Orders(wait_for_all=False))
    goal = world.chain.state.round + 2
    epoch = int(any(process.orders.approval for process in world.processes.values()))

    def has_recovered() -> bool:
        state = world.chain.state
        return (state.round >= goal and state.epoch == epoch) and all(
            world.processes[name].disk.saved.state.round >= goal
            for name in _get_honest(world)
            if name not in gone and name in world.chain.members
        )

    if not world.run_until(has_recovered, _CALM_S_MAX):
        raise BrokenPromise(f"stall at height {world.chain.state.height}")
