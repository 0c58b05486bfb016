"""The time and peak memory to read a CSV file of 1 GiB, and split off its test set."""

import io
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

FILE_BYTES = int(os.environ.get("READING_MIB", 1024)) << 20
_BLOCK_ROWS = 5000  # which the file repeats
_READER = """
import pathlib, resource, sys, time
import bqfl
from bqfl.qnn.data.files import load_own

began, path = time.perf_counter(), pathlib.Path(sys.argv[1])
data = load_own(path, "label", 0)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
print(
    f"{len(data.train.labels) + len(data.test.labels):,} rows in {time.perf_counter() - began:.0f} "
    f"s and {peak / 1e9:.2f} GB, {peak / path.stat().st_size:.1f} times the file"
)
"""


def measure(folder: Path) -> Iterator[str]:
    random, path = np.random.default_rng(0), folder / "table.csv"
    mixed = random.normal(size=(_BLOCK_ROWS, 30)).round(4).astype(str)
    mixed[:, :3] = random.choice(["north", "south", "east"], (_BLOCK_ROWS, 3))
    mixed[random.random(mixed.shape) < 0.02] = ""
    digits = random.integers(0, 10, (_BLOCK_ROWS, 100))
    for name, cells in {"decimals, categories and gaps": mixed, "single digits": digits}.items():
        np.savetxt(block := io.BytesIO(), np.c_[cells, np.arange(_BLOCK_ROWS) % 3], "%s", ",")
        with path.open("wb") as file:
            file.write(",".join([*(f"v{i}" for i in range(cells.shape[1])), "label\n"]).encode())
            while file.tell() + block.tell() <= FILE_BYTES:
                file.write(block.getbuffer())
        read = subprocess.check_output([sys.executable, "-c", _READER, path], text=True)
        yield f"{name}: {read.strip()}"
