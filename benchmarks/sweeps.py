"""`bqfl sweep` on one core and on two, from the command's start to its report."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.clusters import BQFL

SWEEP = """
seeds = 4
rounds = 40
[grid]
learning-rate = [0.02, 0.04]
"""


def measure(folder: Path) -> Iterator[str]:
    (path := folder / "sweep.toml").write_text(SWEEP)
    seconds, tables = {}, set()
    for jobs in (1, 2):
        out, began = folder / str(jobs), time.perf_counter()
        command = [*BQFL, "sweep", path, "--out", out, "--jobs", str(jobs)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        seconds[jobs] = time.perf_counter() - began
        tables.add((out / "runs.csv").read_text())
        yield f"8 runs of 40 rounds, {jobs} at a time: {seconds[jobs]:.1f} s"
    yield (
        f"two cores are {seconds[1] / seconds[2]:.2f}x as fast as one, "
        f"and the results {'are the same' if len(tables) == 1 else 'DIFFER'}"
    )
