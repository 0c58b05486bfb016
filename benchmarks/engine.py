"""Loss and gradient on one core: the fused engine, tensorcircuit and PennyLane."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks.common import start_peer
from benchmarks.gradients import Case, make_model, time_calls
from bqfl.qnn.engine.fusion import fuse
from bqfl.qnn.networks.quantum import QuantumNetwork

HEADLINES = [Case("paper", 8, layers, 128) for layers in (6, 48)]
OTHERS = [
    *(
        Case("paper", qubits, 6, batch)
        for qubits in (4, 6, 8, 10, 12, 14)
        for batch in (1, 32, 1024)
    ),
    *(Case("brickwork", qubits, 6, batch) for qubits in (4, 8, 12) for batch in (1, 128)),
    *(Case("qcnn", qubits, 2, batch) for qubits in (4, 8, 12) for batch in (1, 128)),
]


def measure(folder: Path) -> Iterator[str]:
    gemm_rate = _measure_gemm_rate()
    yield f"this core multiplies large float32 matrices at {gemm_rate / 1e9:.0f} GFLOP/s"
    for case in HEADLINES + OTHERS:
        with start_peer("gradients", json.dumps(case), stdout=subprocess.PIPE) as peers:
            answers = json.loads(peers.communicate()[0])
        network = case.make_network()
        ours, gradient = time_calls(case.bind(make_model(network)))
        for _, their_gradient in answers.values():
            np.testing.assert_allclose(their_gradient, gradient, atol=1e-4)
        theirs = ", ".join(f"{peer} {1000 * s:.3f}" for peer, (s, _) in answers.items())
        share = _count_flops(network, case.batch) / ours / gemm_rate
        yield (
            f"{case.circuit}, {case.qubits} qubits, {case.layers} layers, batch {case.batch}: "
            f"BQFL {1000 * ours:.3f} ms, {theirs}; {min(answers.values())[0] / ours:.1f}x"
            + (f", at {share:.0%} of the GEMM rate" if case in HEADLINES else "")
        )


def _count_flops(network: QuantumNetwork, batch: int) -> int:
    """Each step has one matrix product forward and two backward."""
    program = fuse(network.spec.circuit)
    return 3 * 2 * program.gathers.size * (2 << program.angle.shape[1]) * batch


def _measure_gemm_rate() -> float:
    matrix, multiply = jax.numpy.ones((1024, 1024)), jax.jit(jax.numpy.matmul)
    return 2 * 1024**3 / time_calls(lambda: multiply(matrix, matrix).block_until_ready())[0]
