"""`inf` against SciPy's densities and tensorcircuit's density matrices."""

import numpy as np
import pytest
import tensorcircuit as tc
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine import circuits
from bqfl.qnn.methods.densities import FullMixture, LowRankMixture

RANDOM = np.random.default_rng(0)


def get_log_density(mixture, values, inputs):
    each = mixture.get_log_densities(mixture.prepare(values), inputs)
    return logsumexp(each, axis=1) - inputs.shape[1] * np.log(2 * np.pi) / 2


@pytest.mark.parametrize("mixture", [FullMixture(4), LowRankMixture(4, 2)])
def test_any_numbers_give_a_true_density(mixture):
    values = RANDOM.normal(size=mixture.size).astype(np.float32)
    inputs = RANDOM.normal(size=(6, 4)).astype(np.float32)
    if isinstance(mixture, FullMixture):
        table = values.reshape(5, -1).astype(float)
        roots = np.zeros((5, 4, 4))
        roots[:, *np.triu_indices(4)] = table[:, 5:]
        means, covariances = table[:, 1:5], np.linalg.inv(roots @ roots.mT)
    else:
        table = values.reshape(2, -1).astype(float)
        factors = table[:, 7:].reshape(2, 4, 2)
        means, covariances = (
            table[:, 3:7],
            factors @ factors.mT + np.exp(table[:, 2, None, None]) * np.eye(4),
        )
    parts = [
        multivariate_normal(*part).pdf(inputs) for part in zip(means, covariances, strict=True)
    ]
    np.testing.assert_allclose(
        get_log_density(mixture, values, inputs), np.log(softmax(table[:, 0]) @ parts), rtol=1e-3
    )


@pytest.mark.parametrize("mixture", [FullMixture(4), LowRankMixture(4, 2)])
@pytest.mark.parametrize("count", [1, 500])
def test_a_fit_prefers_its_own_data(mixture, count):
    inputs = RANDOM.normal(size=(count, 4)).astype(np.float32)
    reference = Samples(RANDOM.normal(size=(8, 4)), np.zeros(8, int))
    values = mixture.fit(Samples(inputs, np.zeros(count, int)), reference)
    assert (
        get_log_density(mixture, values, inputs).min()
        > get_log_density(mixture, values, inputs + 20).max()
    )


@pytest.mark.parametrize("mixture", [FullMixture(4), LowRankMixture(4, 2)])
def test_a_large_class_corrects_the_reference_set(mixture):
    random = np.random.default_rng(0)
    reference = Samples(random.normal(size=(64, 4)), np.zeros(64, int))
    own = random.normal([0.3, 0, 0, 0], [1.5, 1.5, 0.3, 0.3], size=(399, 4)).astype(np.float32)
    learned, prior = (
        get_log_density(
            mixture, mixture.fit(Samples(rows, np.zeros(len(rows), int)), reference), own
        )
        for rows in (own, own[:1])
    )
    assert learned.mean() > prior.mean() + 0.1


def test_five_full_components_cover_more_classes_than_five():
    random, labels = np.random.default_rng(0), np.arange(70) % 7
    samples = Samples(random.normal(size=(70, 4)) + 30 * random.normal(size=(7, 4))[labels], labels)
    mixture = FullMixture(4)
    densities = get_log_density(mixture, mixture.fit(samples, samples), np.float32(samples.inputs))
    assert densities.min() > -20


@pytest.mark.parametrize("readout", ["z", "sample"])
def test_mixing_equals_mixing_density_matrices(readout):
    settings = {"strategy": "inf", "readout": readout, "qubits": 4, "layers": 2, "classes": 4}
    classifier = TaskSetup(resolve(settings)).classifier
    ensemble, reference = classifier.ensemble, classifier.reference
    slots = []
    for worker in range(3):
        density = ensemble.mixture.fit(*[reference.take(slice(worker, None, 3))] * 2)
        slots.append(ensemble.join(RANDOM.normal(size=24).astype(np.float32), density))
        slots[-1][0] = 100 * (worker + 1)
    parameters, inputs = np.concatenate(slots), reference.inputs[:5]

    densities = [np.log(s[0]) + get_log_density(ensemble.mixture, s[25:], inputs) for s in slots]
    all_shares = softmax(densities, axis=0).T
    assert all_shares.max(axis=1).min() < 0.9  # a real mixture, not one circuit
    for state, shares, ours in zip(
        inputs, all_shares, ensemble.log_probabilities(parameters, inputs), strict=True
    ):
        mixed = 0
        for slot, share in zip(slots, shares, strict=True):
            circuit = tc.DMCircuit(4, inputs=state.astype(np.complex64))
            circuits.paper(circuit, iter(slot[1:25].tolist()), 4, 2)
            mixed = mixed + share * circuit.densitymatrix()
        final = tc.DMCircuit(4, dminputs=mixed.astype(np.complex64))
        z = [10 * final.expectation((tc.gates.z(), [qubit])).real for qubit in range(4)]
        first_outcomes = np.diag(mixed).real[:4]
        expected = softmax(z) if readout == "z" else first_outcomes / first_outcomes.sum()
        np.testing.assert_allclose(np.exp(ours), expected, atol=1e-3)
