"""A Flower server or client on loopback, over gRPC: Flower's fastest way to run real processes.

flower.py server FOLDER PORT ROUNDS    prints the time of each round, and saves its model
flower.py client HOME PORT SIMULATOR   scan, gates, or none for no training
"""

import contextlib
import socket
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import flwr
import numpy as np
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.genesis import Genesis
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.methods.base import Shared
from bqfl.qnn.methods.runner import Methods

_LAYER_ANGLES_PER_QUBIT = 3
_CONTRACTOR, _CHUNK_SIZE = "plain-experimental", 64  # its fastest, at 8 and 9 qubits


class Server(flwr.server.strategy.FedAvg):
    """FedAvg, followed by the step that our chain would take, in plain NumPy."""

    def __init__(self, genesis: Genesis, folder: Path) -> None:
        workers = sum(member.role == "worker" for member in genesis.members)
        self._model = unpack_vector(genesis.parameters)
        super().__init__(
            fraction_evaluate=0,
            min_fit_clients=workers,
            min_available_clients=workers,
            accept_failures=False,
            on_fit_config_fn=lambda round: {"round": round - 1},
            initial_parameters=ndarrays_to_parameters([self._model]),
        )
        spec = get_spec(genesis.task)
        self._step = Methods.of(spec, {}).strategy.method.step
        self._shared = Shared(
            *(self._model, self._model, defaultdict(float), 0, genesis.task.rounds),
            *(spec.learning_rate, spec.local_steps, 0),
        )
        self._models = (folder / "models").open("wb", buffering=0)

    def aggregate_fit(self, round: int, results: Any, failures: Any) -> Any:
        (mean,) = parameters_to_ndarrays(super().aggregate_fit(round, results, failures)[0])
        shared = self._shared._replace(parameters=self._model, round=round - 1)
        self._model = self._step(shared, SimpleNamespace(combined=mean))
        self._models.write(self._model.tobytes())
        print(time.time(), flush=True)
        return ndarrays_to_parameters([self._model]), {}


class IdleClient(flwr.client.NumPyClient):
    def fit(self, parameters: list[np.ndarray], config: dict[str, Any]) -> Any:
        return parameters, 1, {}


class Client(flwr.client.NumPyClient):
    """Our worker's training, on the same batches, with tensorcircuit as its simulator."""

    def __init__(self, home: Home, simulator: str) -> None:
        from benchmarks.peers import simulators
        from bqfl.node.process.learner import QnnLearner
        from bqfl.qnn.classifier import Classifier
        from bqfl.qnn.data.samples import Samples
        from bqfl.qnn.engine.circuits import paper

        genesis = home.read_genesis()
        classifier = Classifier(get_spec(genesis.task), home.read_reference(genesis.task))
        network, qubits = classifier.network, classifier.spec.inputs.qubits
        layers = network.angle_count // (_LAYER_ANGLES_PER_QUBIT * qubits)
        arrange = simulators.with_scan if simulator == "scan" else simulators.gate_by_gate
        network.simulate = arrange(simulators.on_tensorcircuit(paper, qubits, _CONTRACTOR), layers)
        network.chunk_size = _CHUNK_SIZE
        name, shard = home.read_settings().name, Samples.load(home.shard_path)
        self._learner, self._memory = QnnLearner(genesis.plan, name, classifier, shard), b""

    def fit(self, parameters: list[np.ndarray], config: dict[str, Any]) -> Any:
        from bqfl.node.core.jobs import Attempt, TrainJob

        job = TrainJob(Attempt(config["round"], 0), parameters[0].tobytes(), (), self._memory)
        trained = self._learner.train(job)
        self._memory = trained.memory
        return [unpack_vector(trained.values).copy()], sum(trained.label_counts), {}


def _wait_for_server(port: int) -> None:
    """Flower's own retries would cost it a second or more."""
    while True:
        with (
            contextlib.suppress(ConnectionRefusedError),
            socket.create_connection(("127.0.0.1", port)),
        ):
            return
        time.sleep(0.02)


def main(role: str, path: str, port: str, setting: str) -> None:
    address = f"127.0.0.1:{port}"
    if role == "server":
        strategy = Server(find_homes(Path(path))[0].read_genesis(), Path(path))
        config = flwr.server.ServerConfig(num_rounds=int(setting))
        flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    else:
        client = IdleClient() if setting == "none" else Client(Home(Path(path)), setting)
        _wait_for_server(int(port))
        flwr.client.start_client(server_address=address, client=client.to_client())


main(*sys.argv[1:])
