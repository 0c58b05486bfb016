"""The defences to compare with, against values worked out by hand and from their definitions."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from bqfl.ledger.aggregation.legacy import get_squared_norm, median, multi_krum, trimmed_mean
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.genesis import Average
from tests.support import blocks

SHAPES = [(count, faulty) for count in range(1, 11) for faulty in range(4)]


def draw(count, faulty):
    return np.random.default_rng([count, faulty]).normal(size=(count, 5))


# Seven values and f = 2. Krum adds the squared distances to the three nearest others, which gives
# 9 + 16 + 81, 1 + 9 + 36, 1 + 16 + 25, 25 + 36 + 81, 121 + 256 + 289, and more for the last two.
@pytest.mark.parametrize(
    ("combination", "expected"),
    [
        ("mean", (0 + 3 + 4 + 9 + 20 + 100 + 1000) / 7),
        ("median", 9),
        ("trimmed-mean", (4 + 9 + 20) / 3),
        ("multi-krum", (0 + 3 + 4 + 9 + 20) / 5),
    ],
)
def test_each_defence_gives_its_own_model(combination, expected):
    chain = blocks.restart(blocks.start(), aggregation=Average(), combination=combination)
    values = zip(chain.workers, [20, 1000, 3, 0, 100, 9, 4], strict=True)
    updates = [blocks.update(chain, worker, [value] * 4) for worker, value in values]
    model = unpack_vector(blocks.execute(chain, updates).block.parameters)
    np.testing.assert_allclose(model, [expected] * 4)


def test_the_median_and_the_trimmed_mean_go_by_parameter_and_ignore_weights():
    for count, faulty in SHAPES:
        rows, weights = draw(count, faulty), range(1, count + 1)
        middle = np.median(rows, axis=0)
        np.testing.assert_allclose(median(rows, weights, faulty), middle)
        is_enough = count > 2 * faulty
        expected = stats.trim_mean(rows, (faulty + 0.01) / count) if is_enough else middle
        np.testing.assert_allclose(trimmed_mean(rows, weights, faulty), expected)


def test_krum_keeps_whole_vectors_and_adds_them_in_their_order():
    for count, faulty in SHAPES:
        rows = draw(count, faulty)
        to_others = np.sort(cdist(rows, rows, "sqeuclidean"))[:, 1:]
        scores = to_others[:, : max(1, count - faulty - 2)].sum(axis=1)
        kept = rows[np.sort(scores.argsort(kind="stable")[: max(1, count - faulty)])]
        expected = sum(row * (1 / len(kept)) for row in kept)
        assert multi_krum(rows, range(1, count + 1), faulty).tolist() == expected.tolist()


def test_a_norm_is_added_up_by_folding_in_half():
    """From left to right, each of the 1s would be lost beside 2**54."""
    assert get_squared_norm(np.array([2.0**27, 1, 0, 1, 0, 1, 0, 1])) == 2**54 + 4
    assert [get_squared_norm(np.ones(size)) for size in range(1, 10)] == list(range(1, 10))
