"""The time to get one prediction over HTTP, and the throughput of batches."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.common import start_cluster
from bqfl.launcher.setup.folder import RunFolder
from bqfl.qnn.data.samples import Samples
from tests.support.clusters import wait_until

TASKS = {"grad": {"rounds": 100}, "avg": {"rounds": 8}, "inf": {"rounds": 8, "local_epochs": 5}}
REQUESTS = 1000


def measure(folder: Path) -> Iterator[str]:
    for strategy, settings in TASKS.items():
        with start_cluster(
            folder / strategy, strategy=strategy, observe=True, **settings
        ) as cluster:
            images = Samples.load(RunFolder(folder / strategy).test_path).inputs
            address = cluster.homes["observer"].read_settings().http
            yield f"{strategy}: {_measure_one(f'http://{address}', images)}"


def _measure_one(url: str, images: np.ndarray) -> str:
    headers = {"content-type": "application/json"}
    bodies = [json.dumps({"input": image.tolist()}) for image in images[:REQUESTS]]
    with httpx.Client(
        base_url=url, headers=headers, timeout=120, transport=httpx.HTTPTransport(retries=8)
    ) as http:

        def time_request(path: str, body: str) -> float:
            began = time.perf_counter()
            http.post(path, content=body).raise_for_status()
            return time.perf_counter() - began

        wait_until(lambda: http.get("/api/chain").json()["height"])
        busy = []
        while not http.get("/api/chain").json()["finished"]:
            busy += [time_request("/api/predict", body) for body in bodies[:10]]
            time.sleep(0.1)
        wait_until(lambda: psutil.cpu_percent(1) < 15)  # every node evaluates the last model
        idle = [time_request("/api/predict", body) for body in bodies]
        batch = json.dumps({"inputs": images[:1024].tolist()})
        batch_s = np.median([time_request("/api/predict/batch", batch) for _ in range(5)])
    (idle_50, idle_99), (busy_50, busy_99) = (
        1000 * np.percentile(s, [50, 99]) for s in (idle, busy)
    )
    return (
        f"idle {idle_50:.1f} ms (p99 {idle_99:.1f}); training {busy_50:.1f} ms (p99 {busy_99:.1f}, "
        f"{len(busy)} requests); {1024 / batch_s:,.0f} images/s in batches"
    )
