"""How much disk a chain will need, so that a run can say so before it starts."""

import math
import shutil
from pathlib import Path

from bqfl.launcher.errors import UserError
from bqfl.ledger.aggregation.program import Program
from bqfl.ledger.genesis import PerWorkerModels
from bqfl.ledger.state import Chain
from bqfl.node.storage.home import Home

_WORKING_BLOCKS = 4  # the lock's copy of a block, the state, and SQLite's log of both
_SAVED_STATES = 6  # each counts as a block, besides what the step keeps
_HOME_BYTES = 8 << 20


def estimate_home_bytes(chain: Chain, keep_blocks: int | None = None) -> int:
    """For the rounds that remain."""
    workers, task = len(chain.workers), chain.task
    vectors = 2 * workers if isinstance(task.aggregation, PerWorkerModels) else workers + 1
    records_bytes = 500 * len(chain.members) + 70 * workers * len(chain.election.validators)
    block_bytes = vectors * max(len(chain.plan.parameters), chain.plan.update_bytes) + records_bytes
    blocks, states = task.rounds - chain.state.round, _WORKING_BLOCKS
    if keep_blocks and chain.state.rules > 1:
        blocks, states = min(blocks, keep_blocks) + _SAVED_STATES, states + _SAVED_STATES
    kept = task.aggregation.state.values() if isinstance(task.aggregation, Program) else ()
    step_state_bytes = 8 * sum(math.prod(entry.shape) for entry in kept)
    return _HOME_BYTES + block_bytes * (blocks + _WORKING_BLOCKS) + states * step_state_bytes


def describe_bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def estimate_run_bytes(path: Path, chain: Chain) -> int:
    """For a run with all its homes under `path`. They need not exist yet."""
    homes = (Home(path / name) for name in chain.admitted)
    kept = (home.settings_path.exists() and home.read_settings().keep_blocks for home in homes)
    return sum(estimate_home_bytes(chain, count or None) for count in kept)


def check_disk(path: Path, chain: Chain) -> None:
    if (need := estimate_run_bytes(path, chain)) > (free := shutil.disk_usage(path).free):
        raise UserError(
            f"the chains will need {describe_bytes(need)}, and {path} has "
            f"{describe_bytes(free)} free; lower --rounds, or put --out on another disk"
        )
