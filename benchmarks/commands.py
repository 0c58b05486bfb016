"""Each command and call that users wait for, on a small input and a large one."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import bqfl
from benchmarks.common import run_command, time_command

TABLE_ROWS, TABLE_FEATURES, IMAGES = (1000, 200_000), 30, (1, 50_000)


def measure(folder: Path) -> Iterator[str]:
    run, random = folder / "run", np.random.default_rng(0)
    run_command(run, "--rounds", 30)
    yield f"--help: {time_command('--help')}"
    for data in ("mnist-sample", "mnist"):
        yield f"init, {data}: {time_command('init', folder / data, '--data', data)}"
    for count in TABLE_ROWS:
        rows = np.c_[random.normal(size=(count, TABLE_FEATURES)), random.integers(4, size=count)]
        header = ",".join([*(f"x{index}" for index in range(TABLE_FEATURES)), "label"])
        np.savetxt(table := folder / f"{count}.csv", rows, "%.5g", ",", header=header, comments="")
        yield f"init, {count:,} rows: {time_command('init', folder / str(count), '--data', table)}"
    for count in IMAGES:
        np.save(
            file := folder / "images.npy", random.integers(256, size=(count, 28, 28), dtype="B")
        )
        yield f"predict, {count:,} images: {time_command('predict', run, file)}"
        yield f"predict --json, {count:,} images: {time_command('predict', run, file, '--json')}"
    for suffix in ("npz", "qasm"):
        yield f"export {suffix}: {time_command('export', run, '--out', folder / f'model.{suffix}')}"
    yield f"evaluate: {time_command('evaluate', run)}"
    yield from _time_calls(run, np.load(file))


def _time_calls(run: Path, images: np.ndarray) -> Iterator[str]:
    with bqfl.open_chain(run) as chain:
        calls: dict[str, Callable[[], object]] = {
            "open_chain": lambda: bqfl.open_chain(run).__exit__(),
            "block": lambda: chain.block(1),
            "predict, one image": lambda: chain.predict(images[:1]),
            f"predict, {len(images):,} images": lambda: chain.predict(images),
        }
        for name, call in calls.items():
            call()
            began = time.perf_counter()
            call()
            yield f"Python {name}: {1000 * (time.perf_counter() - began):.1f} ms"
    summary = bqfl.run(run.with_name("from-python"), rounds=1)
    yield f"Python run, to the first block: {summary.first_block_seconds:.1f} s"
