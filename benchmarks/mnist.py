"""`bqfl run --data mnist`, cold, for three seeds."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import run_command


def measure(folder: Path) -> Iterator[str]:
    for seed in range(3):
        summary, peak = run_command(folder / str(seed), "--data", "mnist", "--seed", seed)
        yield (
            f"seed {seed}: {summary['accuracy']:.2%} of {summary['test_size']:,} images in "
            f"{summary['seconds']:.0f} s, first block at {summary['first_block_seconds']:.1f} s, "
            f"{peak / 1e9:.2f} GB PSS, model {summary['model_hash'][:16]}"
        )
