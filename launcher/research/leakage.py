"""Tries to rebuild private samples from the updates on a chain, with and without blur."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bqfl.launcher.research.exhibits import Exhibit, Picture, Table, summarise
from bqfl.launcher.research.simulation import simulate
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Update
from bqfl.ledger.signing import read
from bqfl.node.core.jobs import TrainJob
from bqfl.node.process.learner import QnnLearner
from bqfl.qnn.arrays import Floats
from bqfl.qnn.methods.inversion import Inverter
from bqfl.qnn.methods.roles import Worker
from bqfl.qnn.spec import Quantum

_SHOWN = 12


class _Attempt(NamedTuple):
    lead: float  # how much closer the best guess is to the batch than to as many other samples
    control: float  # the same, with the two sets swapped
    guess: Floats
    truth: Floats


def measure_leakage(settings: dict[str, Any]) -> Iterator[Exhibit]:
    runs = {"default": _attack(settings), "blur 0": _attack(settings | {"blur": 0})}
    yield Table(
        "What an update gives away",
        "A guess's lead is its cosine with the nearest sample of the batch, less that with the "
        "nearest of as many other samples of the same worker. Each update's best guess counts. The "
        "control swaps the two sets, so it shows what chance alone gives. Source: simulator.",
        ("update", "lead", "control", "updates attacked"),
        [
            (
                name,
                summarise((a.lead for a in each), 1, 3),
                summarise((a.control for a in each), 1, 3),
                len(each),
            )
            for name, each in runs.items()
        ],
    )
    figure = Figure((11, 4.2), layout="constrained")
    rows = iter(figure.subplots(4, _SHOWN, subplot_kw={"xticks": [], "yticks": []}))
    for name, attempts in runs.items():
        worst = sorted(attempts, key=lambda attempt: -attempt.lead)[:_SHOWN]
        for title, images in (
            ("rebuilt", [a.guess for a in worst]),
            ("nearest real", [a.truth for a in worst]),
        ):
            row = next(rows)
            row[0].set_ylabel(f"{name}\n{title}", fontsize=8)
            for axes, image in zip(row, images, strict=False):
                axes.imshow(image.reshape(16, 16), cmap="gray")
    yield Picture("Rebuilt samples", f"The {_SHOWN} guesses with the largest lead.", figure)


def _attack(settings: dict[str, Any]) -> list[_Attempt]:
    task_setup = TaskSetup(resolve(settings))
    world, classifier = simulate(task_setup), task_setup.classifier
    network, commits = task_setup.spec.network, world.processes["worker-0"].disk.commits
    assert isinstance(network, Quantum)
    inverter, attempts = Inverter(network.circuit, classifier.reference), []
    dealt = task_setup.deal_shards()
    shards = {name: classifier.encode_samples(shard) for name, shard in dealt.items()}
    heights = [len(commits) * share // 4 - 1 for share in (1, 2, 3, 4)]
    for chain, signed in itertools.chain.from_iterable(
        ((world.checker.chains[h], signed) for signed in commits[h].block.updates) for h in heights
    ):
        shard, update = shards[signed.signer], read(signed, Update)
        owner = QnnLearner(world.genesis.plan, signed.signer, classifier, dealt[signed.signer])
        random = owner.get_random(TrainJob.of(chain, b""))
        (rows,) = Worker(owner.runner.site, np.zeros(chain.task.class_count, bool), {}, random).rows
        others = random.choice(
            np.delete(np.arange(len(shard.labels)), rows), len(rows), replace=False
        )
        guesses = inverter.rebuild(
            unpack_vector(chain.state.parameters),
            unpack_vector(update.values),
            np.array(update.label_counts),
        )
        likeness = np.nan_to_num(guesses @ shard.inputs[rows].T)
        leads = likeness.max(axis=1) - np.nan_to_num(guesses @ shard.inputs[others].T).max(axis=1)
        best = leads.argmax()
        attempts.append(
            _Attempt(
                leads.max(),
                -leads.min(),
                guesses[best],
                shard.inputs[rows[likeness[best].argmax()]],
            )
        )
    return attempts
