"""Accuracy on MNIST when workers die halfway, and stay dead. Seed 0 of `flower` is undisturbed."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import run_command


def measure(folder: Path) -> Iterator[str]:
    for victims in (["worker-0"], ["worker-0", "worker-3", "worker-4"]):
        schedule = folder / "faults.toml"
        schedule.write_text(
            f'[[fault]]\nround = 150\naction = "kill"\nnodes = {json.dumps(victims)}'
        )
        summary, _ = run_command(folder / str(len(victims)), "--data", "mnist", "--chaos", schedule)
        yield f"without {', '.join(victims)}: {summary['accuracy']:.2%}"
