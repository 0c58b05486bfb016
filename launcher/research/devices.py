"""A model's accuracy against the number of shots, and against noise."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from bqfl.launcher.api import OpenChain
from bqfl.launcher.errors import UserError
from bqfl.launcher.research.exhibits import Chart
from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine.hardware import measure_with_noise, measure_with_shots
from bqfl.qnn.networks.quantum import QuantumNetwork


def evaluate_on_devices(
    chain: OpenChain,
    test_path: Path,
    shots: Sequence[int],
    error_rates: Sequence[float],
    say: Callable[[str], None],
) -> Iterator[Chart]:
    classifier = chain.stored.classifier
    network, test = classifier.network, classifier.encode_samples(Samples.load(test_path))
    if not isinstance(network, QuantumNetwork):
        raise UserError("this model is classical, so shots and noise do not apply to it")
    circuits, shares = chain.parameters[None], np.ones((len(test.labels), 1), np.float32)
    if classifier.ensemble:
        circuits, _ = classifier.ensemble.split(chain.parameters)
        shares = classifier.ensemble.get_shares(chain.parameters, test.inputs)

    def get_accuracy(
        name: str, measure: Callable[[QuantumNetwork, Floats, Floats], Array]
    ) -> list[float]:
        values = sum(
            share[:, None] * measure(network, c, test.inputs)
            for c, share in zip(circuits, shares.T, strict=True)
        )
        accuracy = 100 * float((np.argmax(values, axis=1) == test.labels).mean())
        say(f"{name}: {accuracy:.2f}%")
        return [accuracy]

    exact = [100 * classifier.accuracy(chain.parameters, test)]
    say(f"exact: {exact[0]:.2f}%")
    random = np.random.default_rng(0)
    by_shots = {
        f"{count:,}": get_accuracy(
            f"{count:,} shots", functools.partial(measure_with_shots, shots=count, random=random)
        )
        for count in sorted(shots)
    }
    by_noise = {
        f"{rate:g}": get_accuracy(
            f"error rate {rate:g}", functools.partial(measure_with_noise, error_rate=rate)
        )
        for rate in sorted(error_rates)
    }
    note = f"On all {len(test.labels):,} test samples."
    yield Chart(
        "Accuracy against shots",
        note,
        "shots an input",
        "accuracy (%)",
        {"": {"": by_shots | {"exact": exact}}},
    )
    note += " After each two-qubit gate, both qubits are depolarised."
    yield Chart(
        "Accuracy against noise",
        note,
        "error rate",
        "accuracy (%)",
        {"": {"": {"0": exact} | by_noise}},
    )
