"""How a block's time, messages and bytes grow with the members."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import run_command
from bqfl.launcher.research.measured import record_folder
from bqfl.ledger.codec import encode
from bqfl.node.core.wire import Message
from bqfl.node.sim.toy import make_genesis
from bqfl.node.sim.world import World
from tests.support.stories import advance

MINERS, ROUNDS, SIMULATED_BLOCKS = 2, 30, 3
PARAMETERS = 2440  # of the default model


def measure(folder: Path) -> Iterator[str]:
    for members in (9, 16, 25):
        path = folder / str(members)
        summary, pss = run_command(path, "--workers", members - MINERS, "--rounds", ROUNDS)
        block_s = (summary["seconds"] - summary["first_block_seconds"]) / (summary["height"] - 1)
        yield (
            f"{members} processes: first block at {summary['first_block_seconds']:.1f} s, then "
            f"{block_s:.2f} s and {record_folder(path, 1).sent_bytes_per_block / 1e6:.1f} MB "
            f"a block, {pss / 1e9:.1f} GB PSS"
        )
    for members in (9, 16, 25, 50, 100):
        yield f"{members} simulated, for each block: {_simulate(members)}"


def _simulate(members: int) -> str:
    world = World.of_toys(make_genesis(members - MINERS, MINERS, size=PARAMETERS))
    world.start()
    advance(world, 1)
    sent: list[Message] = []
    world.filters.append(lambda sender, receiver, message: bool(sent.append(message)))
    began = time.process_time()
    advance(world, SIMULATED_BLOCKS)
    cpu_s = time.process_time() - began
    sent_bytes = sum(len(encode(message)) for message in sent)
    stored_bytes = len(encode(world.processes["miner-0"].disk.commits[-1]))
    return (
        f"{len(sent) / SIMULATED_BLOCKS:,.0f} messages, "
        f"{sent_bytes / SIMULATED_BLOCKS / 1e6:.1f} MB "
        f"sent, {stored_bytes / 1e6:.2f} MB stored by each, {cpu_s / SIMULATED_BLOCKS:.2f} s of CPU"
    )
