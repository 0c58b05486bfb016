"""One contract for every method, shipped or in examples, and the errors for a user's mistakes."""

import functools
import tracemalloc
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from bqfl.launcher.errors import ERRORS
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.dry_chain import DryChain
from bqfl.launcher.setup.settings import check_settings
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.aggregation import legacy
from bqfl.ledger.aggregation.program import Program, run_program
from bqfl.ledger.aggregation.tracing import trace
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Update
from bqfl.node.attacks.kinds import Hostility
from bqfl.node.core.jobs import Progress, ScoreJob, TrainJob
from bqfl.node.process.assembly import Assembly
from bqfl.qnn.methods.base import Attack, Defence, Strategy, Updates
from bqfl.qnn.methods.catalogue import SHIPPED
from bqfl.qnn.methods.defences import MultiKrum
from bqfl.qnn.methods.memory import pack_memory, unpack_memory
from bqfl.qnn.methods.names import MethodName
from bqfl.qnn.methods.roles import Worker

ROOT = Path(__file__).parents[2]
OWN = f"{ROOT}/examples/own_methods.py:"
SMALL = {"qubits": 4, "layers": 2, "classes": 3, "workers": 3, "split": "iid", "rounds": 8}
NEEDS = {"classical": {"network": "small"}, "avg": {"readout": "trained"}}


@functools.cache
def set_up(**settings):
    return TaskSetup(resolve(check_settings(SMALL | settings)))


def make_learners(task_setup, attack=None):
    return {
        name: Assembly(name, attack).make_learner(
            task_setup.plan, task_setup.classifier, shard, task_setup.reference
        )
        for name, shard in task_setup.deal_shards().items()
    }


def score(learner, chain, trained):
    update = Update(0, b"", trained.label_counts, 0.0, trained.values)
    job = ScoreJob(b"", update, chain.state.parameters, chain.state.held_classes)
    return learner.score(job._replace(progress=Progress.of(chain))).score


@pytest.mark.parametrize("name", [*SHIPPED[Strategy], f"{OWN}Lion"])
def test_a_strategy_keeps_the_contract(name):
    """It repeats itself, passes honest work, refuses a reversal, and learns."""
    task_setup = set_up(strategy=name, **NEEDS.get(name, {}))
    plan, classifier, learners = task_setup.plan, task_setup.classifier, make_learners(task_setup)
    dry, honest = DryChain(plan, learners), learners["worker-0"]
    hostile = make_learners(task_setup, Hostility("sign-flip"))["worker-0"]
    job, screening = TrainJob.of(dry.chain, b""), plan.task.screening
    trained = honest.train(job)
    assert trained == honest.train(job) and len(trained.values) == plan.update_bytes
    assert score(honest, dry.chain, trained) >= screening.reputation_min
    assert score(honest, dry.chain, hostile.train(job)) < screening.score_min
    assert all(dry.train(is_scored=True) for _ in range(plan.task.rounds))
    test = classifier.encode_samples(task_setup.dataset.test)
    assert classifier.accuracy(unpack_vector(dry.chain.state.parameters), test) > 0.6


@pytest.mark.parametrize("name", [*SHIPPED[Defence], f"{OWN}GeometricMedian"])
@pytest.mark.parametrize("count", [1, 4, 7])
def test_a_defence_keeps_the_contract(name, count):
    """Its program does what its code does, and what the rule of that name did in release 0.2.0."""
    task_setup = set_up(strategy="classical", network="small", defence=name, miners=1)
    program, random = task_setup.plan.task.aggregation, np.random.default_rng(count)
    first = unpack_vector(task_setup.plan.parameters).astype(float)
    values, weights = first + random.normal(size=(count, len(first))), random.integers(5, 9, count)
    values[-1] *= 100
    given = {"values": values, "weights": weights, "count": count, "faulty_max": 2}
    given |= {"parameters": first, "expected_norms": np.full(count, np.inf)}
    model, _ = run_program(program, {k: np.asarray(v, float) for k, v in given.items()}, {})

    runner = task_setup.classifier.make_runner(task_setup.classifier.reference, first)
    updates = Updates(*map(given.get, Updates._fields))
    shared = runner.share(first, state=defaultdict(float))
    np.testing.assert_allclose(model, runner.methods.take_step(shared, updates), atol=1e-9)
    if old := legacy.COMBINATIONS.get("mean" if name == "none" else name):
        np.testing.assert_allclose(model, old(values, weights.tolist(), 2), atol=1e-9)
    if name != "none" and count == 7:
        assert np.abs(model - first).mean() < 1  # the outlier alone would move it by over 10


@pytest.mark.parametrize("name", [*SHIPPED[Attack], f"{OWN}Drift"])
def test_an_attack_keeps_the_contract(name):
    """It is honest until its round, then is not, and still sends what the chain admits."""
    task_setup = set_up()
    learners = make_learners(task_setup)
    dry, honest = DryChain(task_setup.plan, learners), learners["worker-0"]
    hostile = make_learners(task_setup, Hostility(name, first_round=1))["worker-0"]
    for is_hostile in (False, True):
        job = TrainJob.of(dry.chain, b"")
        ours, theirs = honest.train(job), hostile.train(job)
        marks = [score(learner, dry.chain, ours) for learner in (honest, hostile)]
        assert (ours.values != theirs.values or marks[0] != marks[1]) == is_hostile
        assert theirs == hostile.train(job) and len(theirs.values) == len(ours.values)
        dry.train()


def test_krum_needs_no_more_memory_than_a_few_copies_of_the_updates():
    def step(given, state):
        return MultiKrum().combine(None, Updates(*map(given.get, Updates._fields)))

    values = np.random.default_rng(0).normal(size=(20, 100_000))
    given = {"values": values, "weights": np.ones(20), "count": 20, "faulty_max": 6}
    program = trace(step, 100_000, 100_000, 2)
    tracemalloc.start()
    model, _ = run_program(program, given, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(model, legacy.multi_krum(values, [1] * 20, 6), atol=1e-9)
    assert peak < 3 * values.nbytes


def make_worker():
    site = make_learners(set_up())["worker-0"].runner.site
    return Worker(site, np.ones(3, bool), {}, np.random.default_rng(0))


def test_a_methods_draws_are_apart_from_the_blur():
    first, second = make_worker(), make_worker()
    second.random.normal(size=9)
    model = unpack_vector(set_up().plan.parameters)
    gradients = [worker.gradient(model, next(worker.batches())) for worker in (first, second)]
    np.testing.assert_array_equal(*gradients)


def test_the_gradient_of_a_long_batch_is_its_mean():
    model, batch = unpack_vector(set_up().plan.parameters), next(make_worker().batches())
    thrice = batch.take(np.tile(np.arange(len(batch.labels)), 3))
    gradients = [make_worker().gradient(model, each) for each in (batch, thrice)]
    np.testing.assert_allclose(*gradients, atol=1e-4)


def test_fedprox_and_scaffold_are_short():
    for name, lines_max in (("fedprox", 25), ("scaffold", 60)):
        assert len((ROOT / f"qnn/methods/{name}.py").read_text().splitlines()) <= lines_max


HEAD = "import numpy as np\nfrom bqfl.methods import *\n"


def write(tmp_path, body, base="Grad"):
    """The body begins on line 4."""
    path = tmp_path / "mine.py"
    path.write_text(f"{HEAD}class Mine({base}):\n" + "".join(f"    {line}\n" for line in body))
    return f"{path}:Mine"


def test_an_update_may_be_larger_than_the_model(tmp_path):
    """Its last value counts the worker's rounds, in its memory, and the chain keeps their sum."""
    body = [
        "def get_origin(self, shared): return np.concatenate([shared.parameters, [0]])",
        "def train(self, worker, shared):",
        "    worker.memory['rounds'] += 1",
        "    return [*super().train(worker, shared), worker.memory['rounds']]",
        "def step(self, shared, updates):",
        "    shared.state['sum'] = shared.state['sum'] + updates.combined[-1]",
        "    return updates.combined[:-1]",
    ]
    task_setup = set_up(strategy=write(tmp_path, body, "FedAvg"), defence="none")
    dry, plan = DryChain(task_setup.plan, make_learners(task_setup)), task_setup.plan
    assert all(dry.train() for _ in range(3)) and plan.update_bytes == len(plan.parameters) + 4
    assert isinstance(plan.task.aggregation, Program)
    assert plan.task.aggregation.read_state(dry.chain.state.step_state)["sum"] == pytest.approx(6)


TRAIN, STEP = "def train(self, worker, shared):", "def step(self, shared, updates):"
COMBINE = "def combine(self, shared, updates):"


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("strategy", [STEP, "    return np.tanh(updates.combined)"], "line 5: `tanh` is not"),
        ("strategy", [STEP, "    return shared.parameters / 0"], "mine.py: in round 1 .* not fin"),
        ("strategy", [TRAIN, "    return shared.state['typo']"], r"line 5: .*KeyError: 'typo'"),
        ("strategy", [TRAIN, "    shared.parameters[0] = 1"], "line 5: .*read-only"),
        ("strategy", [TRAIN, "    self.beta1 = 1"], "line 5: .*immutable"),
        ("strategy", [TRAIN, "    return np.ones(3)"], r"mine.py: the update has shape \(3,\)"),
        ("strategy", [TRAIN, "    pass"], "mine.py: .*returns nothing"),
        ("strategy", ["def train(self"], "line 4: the file fails to load"),
        ("strategy", ["rate: float"], "missing required field `rate`|Required field"),
        ("strategy", ["defaults = {'round': 3}"], "defaults of .* did you mean rounds"),
        ("defence", ["def score(self, *given): return 0.5"], "mine.py: `score` must return"),
        ("defence", ["def combine(self, s, updates): return updates.values"], "`combine` must"),
        (
            "defence",
            [COMBINE, "    return adam(shared.state, updates.combined)"],
            "both set 'mean'",
        ),
        ("attack", ["def tamper(self, *given): return 1 / 0"], "line 4: .*ZeroDivisionError"),
        ("attack", ["def tamper(self, a, s, work): return Update(work, [1])"], "`label_counts`"),
        ("attack", ["def corrupt(self, s, r): return s.inputs, s.labels + 9"], "shape and classes"),
    ],
)
def test_a_mistake_is_named_at_set_up(tmp_path, kind, body, cause):
    name = write(tmp_path, body, "Grad" if kind == "strategy" else kind.title())
    with pytest.raises(ERRORS, match=cause):
        _ = set_up(**{kind: f"{name}:worker-0" if kind == "attack" else name}).plan


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "fedprocs"}, "no strategy fedprocs; use one of grad"),
        ({"strategy": "fedprox(nu=1)"}, "no setting nu; it has mu"),
        ({"strategy": "fedprox(mu=high)"}, "Expected `float`, got `str`"),
        ({"strategy": "fedprox(mu=__import__('os'))"}, "does not name a method"),
        ({"strategy": "absent.py:Mine"}, "no file absent.py"),
        ({"strategy": f"{OWN}Drift"}, "has no strategy Drift; it has Lion"),
        ({"strategy": "scaffold", "epsilon": 3}, "--epsilon has no effect"),
        ({"strategy": "inf", "defence": f"{OWN}GeometricMedian"}, "a strategy that averages"),
        ({"attack": f"{OWN}Drift:miner-0"}, "takes a worker"),
        ({"attack": f"{OWN}Drift"}, "write KIND:NODE"),
    ],
)
def test_a_wrong_name_is_refused(settings, cause):
    with pytest.raises(ERRORS, match=cause):
        set_up(**settings)


def test_a_name_has_one_spelling():
    name = MethodName.parse(" a b/c.py:Mine( z=True, how=fast, rate=1e-3, cut=inf ) ")
    assert str(name) == "a b/c.py:Mine(cut=inf,how='fast',rate=0.001,z=True)"
    assert MethodName.parse(str(name)) == name and str(MethodName.parse("FedProx()")) == "fedprox"


@pytest.mark.parametrize("has_circuit", [False, True])
def test_a_workers_memory_from_the_first_release_is_read(has_circuit):
    circuit, mean, square = np.arange(15, dtype="<f4").reshape(3, 5)
    old = circuit.tobytes() * has_circuit + b"\2\0\0\0" + mean.tobytes() + square.tobytes()
    memory = unpack_memory(pack_memory(unpack_memory(old, has_circuit)), has_circuit)
    expected = {"mean": mean, "square": square, "mean weight": 0.19, "square weight": 0.001999}
    expected |= {"circuit": circuit} if has_circuit else {}
    assert memory.keys() == expected.keys()
    assert all(np.allclose(memory[name], values) for name, values in expected.items())
