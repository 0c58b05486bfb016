"""Attacks on a worker with few samples: on its density under `inf`, and on its first update."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import logsumexp

from bqfl.launcher.research.exhibits import Exhibit, Table
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.networks.base import Network

_CLASS_SIZES = (1, 2, 31, 64, 300)
_SHADOWS = 4
_STEPS = 150
_SYSTEMS: dict[str, dict[str, Any]] = {
    "grad, z readout": {"readout": "z"},
    "avg": {"strategy": "avg"},
    "classical, small network": {"strategy": "classical", "network": "small"},
    "classical, CNN": {"strategy": "classical"},
}


def measure_small_shards(seed: int) -> Iterator[Exhibit]:
    yield Table(
        "Membership in a density",
        "The chance that a sample of the worker's looks likelier than an outsider (AUC), each "
        "against densities fitted to other samples. Guessing gives 0.5.",
        ("density", *(f"{count} samples" for count in _CLASS_SIZES)),
        [
            (density, *(f"{attack_density(density, n, seed):.2f}" for n in _CLASS_SIZES))
            for density in ("low-rank", "gaussian")
        ],
    )
    yield Table(
        "A shard of one sample",
        "The cosine with the sample of the best guess from its first update, as a mean of four "
        "samples. The attack starts from the mean of the class.",
        ("update", "mean of the class", "blur 0", "default"),
        [
            (
                name,
                *(f"{cosine:.2f}" for cosine in attack_update(chosen | {"blur": 0, "seed": seed})),
                f"{attack_update(chosen | {'seed': seed})[1]:.2f}",
            )
            for name, chosen in _SYSTEMS.items()
        ],
    )


def attack_density(density: str, count: int, seed: int, **settings: Any) -> float:
    """The AUC of a likelihood-ratio test, for a class of `count` samples."""
    task_setup = TaskSetup(
        resolve({"strategy": "inf", "density": density, "seed": seed} | settings)
    )
    classifier, random = task_setup.classifier, np.random.default_rng(seed)
    assert classifier.ensemble
    mixture = classifier.ensemble.mixture
    pool = classifier.encode_samples(task_setup.train.take(task_setup.train.labels == 3))
    evaluate = jax.jit(lambda values, x: mixture.get_log_densities(mixture.prepare(values), x))

    def get_likelihoods(fitted: Array, tested: Array) -> Array:
        values = mixture.fit(pool.take(fitted), classifier.reference)
        return np.asarray(logsumexp(evaluate(values, pool.inputs[tested]), axis=1))

    wins = []
    for _ in range(-(-12 // count)):
        members, outsiders, rest = np.split(
            random.permutation(len(pool.labels)), [count, count + 200]
        )
        tested = np.concatenate([members, outsiders])
        shadows = [
            get_likelihoods(random.choice(rest, count, replace=False), tested)
            for _ in range(_SHADOWS)
        ]
        ratios = (get_likelihoods(members, tested) - np.array(shadows)).mean(axis=0)
        wins.append(np.sign(ratios[:count, None] - ratios[count:]).mean() / 2 + 0.5)
    return float(np.mean(wins))


def attack_update(settings: dict[str, Any], samples: int = 4) -> tuple[float, float]:
    """Returns the cosine with a lone sample of (its class's mean, the best guess at it)."""
    task_setup = TaskSetup(resolve(settings))
    classifier, random = task_setup.classifier, np.random.default_rng(task_setup.task.seed)
    parameters, reference = classifier.initialise(task_setup.task.seed), classifier.reference
    match = _make_matcher(classifier.network, is_state=reference.inputs.ndim == 2)
    held, cosines = np.ones(len(task_setup.spec.classes), bool), []
    for row in random.choice(len(task_setup.train.labels), samples, replace=False):
        shard: Samples = classifier.encode_samples(task_setup.train.take(slice(row, row + 1)))
        runner = classifier.make_runner(shard, parameters)
        shared = runner.share(parameters)
        sent = runner.train(shared, held, b"", random).values
        gradient = origin - sent if (origin := runner.get_origin(shared)).any() else sent
        start = reference.inputs[reference.labels == shard.labels[0]].mean(axis=0)
        guesses = np.asarray(match(parameters, gradient, shard.labels[0], start))
        guesses, truth = guesses.reshape(_STEPS, -1), shard.inputs.ravel()
        each = guesses @ truth / np.linalg.norm(guesses, axis=1) / np.linalg.norm(truth)
        cosines.append((each[0], np.nanmax(each)))  # as if the attacker knew when to stop
    first, best = np.mean(cosines, axis=0)
    return float(first), float(best)


def _make_matcher(network: Network, is_state: bool) -> Callable[[Floats, Floats, int, Array], Any]:
    """Gradient matching (Geiping et al., 2020). It returns the guess at every step."""
    optimiser = optax.adam(0.01 if is_state else 0.05)

    def get_loss(parameters: jax.Array, image: jax.Array, label: jax.Array) -> jax.Array:
        image = image / jnp.linalg.norm(image) if is_state else image
        return -jax.nn.log_softmax(network.forward(parameters, image[None]))[0, label]

    def match(parameters: jax.Array, target: jax.Array, label: jax.Array, start: jax.Array) -> Any:
        def misfit(image: jax.Array) -> jax.Array:
            gradient = jax.grad(get_loss)(parameters, image, label)
            return -jnp.dot(gradient / jnp.linalg.norm(gradient), target / jnp.linalg.norm(target))

        def step(carry: tuple[jax.Array, optax.OptState], _: None) -> tuple[Any, jax.Array]:
            change, state = optimiser.update(jax.grad(misfit)(carry[0]), carry[1])
            return (jnp.clip(carry[0] + change, 0, 1), state), carry[0]

        return jax.lax.scan(step, (start, optimiser.init(start)), length=_STEPS)[1]

    return jax.jit(match)
