"""One random story from one seed: a storm of faults, then calm, in which the chain must advance.

Each seed switches on its own subset of faults, so that rare combinations come up often.
"""

import random
from collections.abc import Callable
from functools import partial

from bqfl.ledger.codec import Name
from bqfl.ledger.genesis import CHAIN_FORMAT
from bqfl.ledger.records import Transfer
from bqfl.node.attacks.liars import LIARS
from bqfl.node.core.events import OperatorRequests
from bqfl.node.sim.checker import InvariantViolation
from bqfl.node.sim.collusion import (
    Conspiracy,
    FalseSnapshots,
    Filibuster,
    Gaslight,
    SplitVotes,
    Stonewall,
    TwoFaces,
)
from bqfl.node.sim.process import Process
from bqfl.node.sim.toy import make_genesis
from bqfl.node.sim.twists import TWISTS, Outlook, change_members, change_task
from bqfl.node.sim.world import NetworkFaults, World

# Workers, miners, and the liars to allow for.
_SHAPES = [(3, 1, None)] * 4 + [(3, 2, None), (2, 1, 0), (4, 1, 0), (5, 2, None), (7, 2, None)]
_KINDS = (
    *("update", "verdict", "proposal", "prevote", "precommit"),
    *("status", "blocks", "certificate", "recalled", "offer", "blob"),
)
_STORM_S = 12.0
_CALM_S_MAX = 600.0
_INCLUSION_BLOCKS_MAX = 4  # the one under way, two of grace, and the one that must hold it


def run_storm(seed: int) -> World:
    """Raises `InvariantViolation` if safety fails at any time, or progress fails in the calm."""
    dice = random.Random(f"storm {seed}")
    workers, miners, byzantine = dice.choice(_SHAPES)
    twist = dice.choices(list(TWISTS), list(TWISTS.values()))[0]
    changes_task = twist is not change_members and dice.random() < 0.4
    rounds = dice.choice([2, 10_000]) if changes_task else 10_000
    rules = dice.choice([1, CHAIN_FORMAT, CHAIN_FORMAT])
    genesis = make_genesis(
        workers, miners, byzantine, rounds, seed, rules=rules, has_program=rules > 1
    )
    world = World.of_toys(genesis, seed)
    names = list(world.processes)
    dice.choice([_add_lone_liars, _add_conspiracy])(world, dice)
    pruning = dice.choice([0, 0.7, 1])
    for process in world.processes.values():
        process.disk.keep_blocks = dice.randint(1, 3) if dice.random() < pruning else None
        process.training_s = dice.uniform(0.3, 1.5)
        world.after(dice.uniform(0, 0.5), partial(world.start, process.name))

    world.network = _draw_network(dice)
    faults = [fault for fault in _FAULTS if dice.random() < 0.6]
    for _ in range(dice.randint(1, 8) if faults else 0):
        world.after(dice.uniform(0.5, _STORM_S), partial(dice.choice(faults), world, dice))
    for _ in range(dice.choice([0, 0, 2])):
        sender, receiver = dice.sample(names, 2)
        world.processes[sender].requests = OperatorRequests(
            transfer=Transfer(0, receiver, dice.randint(1, 12_000))
        )
    is_changed = change_task(world, dice) if changes_task else None
    world.run_for(dice.uniform(1, _STORM_S))
    outlook = twist(world, dice)
    world.run_for(max(0, _STORM_S - world.now))
    _calm(world, outlook._replace(is_met=is_changed or outlook.is_met), dice)
    return world


def _add_lone_liars(world: World, dice: random.Random) -> None:
    for name in dice.sample(list(world.processes), dice.randint(0, world.chain.faulty_max)):
        world.processes[name].liar = dice.choice(LIARS)(random.Random(dice.random()))
        world.checker.liars.add(name)


def _add_conspiracy(world: World, dice: random.Random) -> None:
    """As many liars as are allowed for, and more often than not the miners, who can do most."""
    chain = world.chain
    names = dice.sample(list(chain.members), len(chain.members))
    if dice.random() < 0.7:
        names.sort(key=lambda name: name in chain.workers)
    tactics = [dice.choice([SplitVotes, TwoFaces, TwoFaces, Stonewall])]
    tactics += [tactic for tactic in (Filibuster, Gaslight, FalseSnapshots) if dice.random() < 0.4]
    Conspiracy(world, names[: chain.faulty_max], tactics)


def _draw_network(dice: random.Random) -> NetworkFaults:
    return NetworkFaults(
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


def _calm(world: World, outlook: Outlook, dice: random.Random) -> None:
    """The liars go on lying."""
    world.network = NetworkFaults()
    world.run_for(5)  # for restarts and thaws that are still due
    world.start()
    if not outlook.can_go_on:
        world.run_for(10)
        return
    if outlook.gone:
        world.kill(*outlook.gone)
        for name, process in world.processes.items():
            world.order(name, process.requests._replace(wait_for_all=False))
    live = [world.processes[name] for name in world.honest if name not in outlook.gone]
    is_met = world.run_until(lambda: outlook.is_met(world.chain), _CALM_S_MAX)
    goal = world.chain.state.task_number, world.chain.state.round + 2

    def has_recovered() -> bool:
        members = [process for process in live if process.name in world.chain.members]
        return all(
            (process.disk.saved.state.task_number, process.disk.saved.state.round) >= goal
            and process.may_sign
            for process in members
        ) and all(_has_all_of(process, other) for process in members for other in members)

    if not is_met or not world.run_until(has_recovered, _CALM_S_MAX):
        raise InvariantViolation(f"stall at height {world.chain.state.height}")
    if any(process.core and process.core.peers.forks for process in live):
        raise InvariantViolation("false alarm: an honest member reports a fork")
    if world.checker.liars and dice.random() < 0.3:
        _check_inclusion(world, [p.name for p in live if p.name in world.chain.members], dice)


def _has_all_of(process: Process, other: Process) -> bool:
    """Whether it has fetched the earlier tasks, and any skipped blocks that it means to keep."""
    ours, theirs = process.disk, other.disk
    named = {blob for task in ours.saved.state.ended_tasks for blob in (task.model, task.next_plan)}
    is_whole = ours.keep_blocks or ours.first_height == 1 or theirs.first_height > 1
    return bool(is_whole) and named & theirs.blobs.keys() <= ours.blobs.keys()


def _check_inclusion(world: World, live: list[Name], dice: random.Random) -> None:
    sender, receiver = sorted(dice.sample(live, 2), key=lambda n: -world.chain.members[n].stake)
    sequence, began = world.chain.state.transfers_made.get(sender, 0), world.chain.state.height
    world.order(
        sender, OperatorRequests(wait_for_all=False, transfer=Transfer(sequence, receiver, 1))
    )

    def is_included() -> bool:
        return world.chain.state.transfers_made.get(sender, 0) > sequence

    limit = began + _INCLUSION_BLOCKS_MAX
    world.run_until(lambda: is_included() or world.chain.state.height >= limit, _CALM_S_MAX)
    if not is_included():
        raise InvariantViolation(f"censored: a transfer of {sender}, since height {began}")
