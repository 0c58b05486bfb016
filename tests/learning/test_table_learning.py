"""How tables are learned: their features, rare classes, and the scores of their updates."""

import numpy as np
import pytest
from msgspec.structs import replace

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.dry_chain import DryChain
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.launcher.setup.task_spec import make_spec
from bqfl.ledger.codec import unpack_vector
from bqfl.node.process.learner import QnnLearner
from bqfl.qnn.arrays import norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.schema import Column
from bqfl.qnn.encodings.columns import Histogram, make_curves
from bqfl.qnn.encodings.fitting import fit_scaling
from bqfl.qnn.encodings.rows import is_sound, make_row_mapping
from bqfl.qnn.methods.grad import Grad
from bqfl.qnn.spec import Inputs
from tests.support.methods import Member

HELD = np.ones(2, bool)


def draw(count, rare_share, seed=0):
    """The best balanced accuracy is 92%."""
    labels = (np.arange(count) < rare_share * count).astype(int)
    rows = np.random.default_rng(seed).normal(size=(count, 4))
    rows[:, :2] += 2 * labels[:, None]
    return Samples(rows, labels)


def set_up(samples, **settings):
    data = InMemory(tuple(samples))
    return TaskSetup(resolve({"data": data.name, "layers": 2} | settings), data=data)


def fit(rows, labels, qubits, schema=()):
    scaling = fit_scaling(Samples(rows, labels), schema, qubits)
    assert is_sound(scaling, rows.shape[1], qubits)
    return make_row_mapping(Inputs(qubits, "vanilla", True, scaling=scaling), rows)


def test_sentinels_are_gaps_and_long_tails_keep_their_order():
    rows, labels = draw(1000, 0.5)
    plain = rows[:, 0].copy()
    rows[:, 0] = np.exp(5 * plain)
    rows[::4, 1] = -9999
    with_gaps = np.where(rows == -9999, np.nan, rows)
    vectors = fit(rows, labels, 4)(rows)
    np.testing.assert_allclose(vectors, fit(with_gaps, labels, 4)(with_gaps), atol=1e-6)
    assert np.corrcoef(vectors[:, 0], plain)[0, 1] > 0.8 > np.corrcoef(rows[:, 0], plain)[0, 1]
    assert abs(np.corrcoef(vectors[:, 2], rows[:, 1] == -9999)[0, 1]) > 0.99  # the gaps' flag


def test_the_scaling_does_not_tell_the_extremes():
    rows, labels = draw(200, 0.5)
    rows[::9, 0] = np.nan
    further = rows.copy()
    further[np.nanargmin(rows[:, 0]), 0], further[rows[:, 1].argmax(), 1] = -71.3, 9e6
    assert fit_scaling(Samples(further, labels), (), 4) == fit_scaling(Samples(rows, labels), (), 4)


def test_levels_have_no_order_and_an_unseen_one_lies_amid_them():
    levels = np.arange(300.0)[:, None] % 3
    encode = fit(levels, np.arange(300) % 3, 3, [Column("site", "category", ("a", "b", "c"))])
    a, b, c, unseen = encode(np.array([[0], [1], [2], [np.nan]]))
    assert norm(a - c) == pytest.approx(norm(a - b)) and norm(a - b) > 1
    np.testing.assert_allclose(unseen, (a + b + c) / 3, atol=1e-6)


def test_two_telling_neighbours_outlast_hundreds_of_idle_columns():
    """Their sum tells nothing."""
    rows, labels = np.random.default_rng(0).normal(size=(1600, 400)), np.arange(1600) % 2
    rows[:, 200:202] += np.outer(labels, [2, -2])
    vectors = fit(rows[:600], labels[:600], 4)(rows)
    first, second = (vectors[:600][labels[:600] == label].mean(axis=0) for label in (0, 1))
    guesses = (vectors[600:] - (first + second) / 2) @ (second - first) > 0
    assert (guesses == labels[600:]).mean() > 0.87


def test_a_table_has_the_same_defaults_in_any_form(tmp_path):
    rows, labels = draw(20, 0.5)
    np.savez(tmp_path / "rows.npz", x=rows, y=labels)
    np.savez(tmp_path / "images.npz", x=rows.reshape(-1, 2, 2), y=labels)
    np.savetxt(tmp_path / "rows.csv", rows)
    names = InMemory((rows, labels)).name, *(str(tmp_path / f"rows.{e}") for e in ("npz", "csv"))
    assert {resolve({"data": name}).layers for name in names} == {4}
    assert resolve({"data": str(tmp_path / "images.npz")}).layers == resolve({}).layers == 16


@pytest.fixture(scope="module")
def rare():
    """2% of the rows are rare, and the workers have very different shares of them."""
    setup = set_up(draw(4000, 0.02), qubits=5, rounds=40, split="dirichlet", seed=1)
    shards = setup.deal_shards()
    learners = {n: QnnLearner(setup.plan, n, setup.classifier, s) for n, s in shards.items()}
    dry = DryChain(setup.plan, learners)
    for _ in range(setup.task.rounds):
        dry.train(is_scored=True)
    return setup.classifier, unpack_vector(dry.chain.state.parameters), shards


def test_a_rare_class_is_learned_as_well_as_a_common_one(rare):
    classifier, parameters, shards = rare
    scores = classifier.score(parameters, classifier.encode_samples(draw(4000, 0.5, seed=1)))
    assert min(scores.recall.values()) > 0.84
    assert sum(len(shard.labels) for shard in shards.values()) == 3200  # the reference set too


def test_honest_updates_pass_and_plain_poison_does_not(rare):
    classifier, parameters, shards = rare

    def judge(shard, factor=1):
        member = Member.of(classifier, shard)
        update = member.train(parameters, HELD, b"", np.random.default_rng(0))
        score = member.score(parameters, HELD, factor * update.values, update.label_counts)
        return score.quality, 2 * score.expected_norm / norm(update.values)

    for quality, room in map(judge, shards.values()):
        assert quality > Grad.reputation_min + 0.2 and room > 0.9
    largest = max(shards.values(), key=lambda shard: len(shard.labels))
    assert judge(largest, factor=-4)[0] < Grad.reputation_min
    quality, room = judge(Samples(largest.inputs, 1 - largest.labels))
    assert quality < Grad.quality_min and room < 0.2


def test_under_a_budget_the_task_tells_nothing_of_the_shards():
    setup = set_up(draw(500, 0.1), epsilon=3.0)
    assert len(setup.train.labels) + len(setup.reference.labels) == 400
    other = setup.dataset._replace(train=draw(400, 0.4, seed=1))
    assert make_spec(setup.task, other, setup.reference, {}) == setup.spec
    assert make_spec(replace(setup.task, epsilon=None), other, setup.reference, {}).loss != (
        setup.spec.loss
    )

    classifier, sample = setup.classifier, setup.classifier.reference.take
    common, rare = (
        norm(classifier.model.sum_clipped_gradients(classifier.initialise(0), *sample([i]), HELD))
        for i in (setup.reference.labels.argmin(), setup.reference.labels.argmax())
    )
    assert common < 0.3 and rare == pytest.approx(1, abs=1e-5)
    site = classifier.make_plain_runner(classifier.reference, classifier.initialise(0)).site
    assert site.get_mask(np.array([True, False])).all()  # noise hides a rare class's count


def test_only_images_in_uneven_classes_are_balanced():
    images = np.random.default_rng(0).integers(0, 256, (200, 4, 4), np.uint8)
    even, uneven = (set_up((images, np.arange(200) < count)).spec.loss for count in (90, 20))
    assert even is None and uneven.class_sizes == (149, 21)


def test_the_published_knots_are_nobodys_exact_value():
    cells = np.random.default_rng(0).lognormal(size=500)
    (curve,) = make_curves(Histogram.of(cells), is_category=False)
    assert len(curve.knots) > 25 and not np.isin(curve.knots, cells).any()
    assert np.corrcoef(curve(cells), np.argsort(np.argsort(cells)))[0, 1] > 0.8
