"""Prints each peer's best time, and its gradient, for the case in the argument."""

import json
import math
import sys
import warnings
from collections.abc import Iterator

from benchmarks.gradients import Case, make_model, time_calls
from benchmarks.peers import simulators
from benchmarks.peers.lightning import LightningModel
from bqfl.qnn.engine.circuits import SHIPPED
from bqfl.qnn.model import Model

_CHUNK_AMPLITUDES = (2**14, 2**16)  # a large batch is faster in pieces, and may not fit whole


def _get_models(case: Case) -> Iterator[tuple[str, Model | LightningModel]]:
    yield "lightning", LightningModel(case)
    for size in {
        min(case.batch, max(1, amplitudes >> case.qubits)) for amplitudes in _CHUNK_AMPLITUDES
    }:
        for contractor in simulators.CONTRACTORS:
            yield "tensorcircuit", _make_model(case._replace(batch=size), contractor)
        yield "default.qubit", _make_model(case._replace(batch=size), None)


def _make_model(case: Case, contractor: str | None) -> Model:
    function, network = SHIPPED[case.circuit], case.make_network()
    apply = (
        simulators.on_tensorcircuit(function, case.qubits, contractor)
        if contractor
        else simulators.on_pennylane(function, case.qubits)
    )
    arrange = simulators.gate_by_gate if case.circuit == "qcnn" else simulators.with_scan
    network.simulate, network.chunk_size = arrange(apply, case.layers), case.batch
    return make_model(network)


def main() -> None:
    warnings.filterwarnings("ignore", ".*complex128")  # PennyLane asks for doubles
    case, best = Case(*json.loads(sys.argv[1])), {}
    for peer, model in _get_models(case):
        seconds, gradient = time_calls(case.bind(model))
        best[peer] = min(best.get(peer, (math.inf,)), (seconds, gradient.tolist()))
    print(json.dumps(best))


main()
