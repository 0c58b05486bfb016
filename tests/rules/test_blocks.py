"""What a block does to the model, to reputations and to stake."""

import math
from fractions import Fraction

import numpy as np
import optax
import pytest
from msgspec.structs import replace

from bqfl.ledger.blocks import Contents, Transactions, apply_commit, mine
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Average, PerWorkerModels
from bqfl.ledger.records import Approval, Header
from bqfl.ledger.signing import read
from tests.support import blocks


@pytest.fixture
def averaging():
    return blocks.restart(blocks.start(), aggregation=Average())


def get_outcome(executed, worker):
    outcomes = read(executed.block.header, Header).outcomes
    return next((o.standing, o.score) for o in outcomes if o.worker == worker)


def get_model(executed):
    return unpack_vector(executed.block.parameters)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([900, 800, 700, -1000, -1000], ("accepted", 700)),
        ([1000, 1000, -500, -600, -700], ("refused", -500)),
        ([1000, 1000, 500, 400, 300], ("accepted", 500)),
        ([700, -1000, 900, -1000, 800], ("accepted", 700)),
        ([100] * 5, ("accepted", 100)),
        ([99] * 5, ("refused", 99)),
    ],
)
def test_two_liars_cannot_decide_an_update(scores, expected):
    executed = blocks.execute(blocks.start(), score=lambda index, worker: scores[index])
    assert get_outcome(executed, "worker-0") == expected


def test_a_miner_cannot_get_an_update_refused_by_picking_the_liars_verdicts():
    chain = blocks.start()
    updates = [blocks.update(chain, worker) for worker in chain.workers]
    verdicts = blocks.verdicts(chain, updates, lambda index, worker: -1000 if index < 2 else 900)
    miner = blocks.signer(chain, chain.get_proposer(0))
    executed = mine(chain, miner, 0, Contents(updates, verdicts[:3]))
    assert get_outcome(executed, "worker-0") == ("late", None)
    after = executed.chain.state
    assert after == replace(chain.state, height=1, head=after.head, idle_blocks=1)


def test_too_few_accepted_updates_leave_the_model_and_start_a_new_attempt():
    chain = blocks.start()
    executed = blocks.execute(chain, score=lambda _, worker: 900 if worker < "worker-2" else -900)
    state = executed.chain.state
    assert (state.parameters, state.round, state.attempt) == (chain.state.parameters, 0, 1)
    assert state.members == chain.state.members


def test_reputation_forgives_one_poor_score_but_not_a_run_of_them():
    chain, standings = blocks.execute(blocks.start()).chain, []
    for _ in range(20):
        executed = blocks.execute(chain, score=lambda _, worker: 0 if worker == "worker-0" else 900)
        chain = executed.chain
        standings.append(get_outcome(executed, "worker-0")[0])
    assert (standings[0], standings[-1]) == ("accepted", "refused")


def test_rewards():
    chain = blocks.start()
    dissenter = min(chain.election.validators)

    def score(index, worker):
        return -900 if worker == "worker-6" or index == 0 else 900

    after = blocks.execute(chain, score=score).chain
    for name, member in chain.members.items():
        earned = {"worker-6": -8}.get(name, 4 if member.role == "worker" else 0)
        earned += 2 * (name in chain.election.validators and name != dissenter)
        earned += 6 * (name == chain.get_proposer(0))
        assert after.members[name].stake == member.stake + earned


def test_the_average_is_weighted_by_samples(averaging):
    counts = dict(zip(averaging.workers, [10, 20, 30, 25, 15, 10, 12], strict=True))
    updates = [blocks.update(averaging, w, [n, 1, 0, -n], (n, 0)) for w, n in counts.items()]
    mean = float(Fraction(sum(n * n for n in counts.values()), sum(counts.values())))
    np.testing.assert_allclose(get_model(blocks.execute(averaging, updates)), [mean, 1, 0, -mean])


def test_a_worker_that_declares_a_billion_samples_weighs_three_times_the_median(averaging):
    updates = [blocks.update(averaging, "worker-0", [9] * 4, (10**9, 0))]
    updates += [blocks.update(averaging, worker, [0] * 4) for worker in averaging.workers[1:]]
    np.testing.assert_allclose(get_model(blocks.execute(averaging, updates)), [3] * 4)


def test_a_gradient_is_clipped_to_a_multiple_of_the_expected_norm():
    chain = blocks.restart(blocks.start(), norm_multiple_max=3.0)
    updates = [blocks.update(chain, worker, [3e30, 4e30, 0, 0]) for worker in chain.workers]
    moments = blocks.execute(chain, updates, norm=5.0).chain.state.moments
    np.testing.assert_allclose(np.frombuffer(moments.first) / 0.1, [9, 12, 0, 0], rtol=1e-6)


def test_a_step_is_clipped_to_a_multiple_of_the_median_step(averaging):
    chain = blocks.restart(averaging, norm_multiple_max=3.0)
    chain = blocks.execute(chain, [blocks.update(chain, w, [100] * 4) for w in chain.workers]).chain
    values = zip(chain.workers, [1e9, *[107] * 6], strict=True)
    updates = [blocks.update(chain, worker, [value] * 4) for worker, value in values]
    np.testing.assert_allclose(get_model(blocks.execute(chain, updates)), [109] * 4)


def test_adam_steps_as_optax_does():
    chain, random = blocks.start(rounds=10), np.random.default_rng(0)
    optimiser = optax.adam(optax.linear_schedule(0.01, 0.0005, 10), b1=0.9, b2=0.99)
    expected = np.zeros(4, np.float32)
    state = optimiser.init(expected)
    for gradient in random.normal(size=(10, 4)).astype(np.float32):
        chain = blocks.execute(
            chain, [blocks.update(chain, w, gradient) for w in chain.workers]
        ).chain
        change, state = optimiser.update(gradient, state)
        expected = expected + change
    np.testing.assert_allclose(unpack_vector(chain.state.parameters), expected, atol=1e-6)
    with pytest.raises(RuleError):
        blocks.execute(chain)


@pytest.mark.parametrize(
    ("worker", "values", "counts", "complaint"),
    [
        ("worker-0", [math.nan, 0, 0, 0], (1, 1), "not finite"),
        ("worker-0", [math.inf, 0, 0, 0], (1, 1), "not finite"),
        ("worker-0", [0, 0, 0], (1, 1), "wrong shape"),
        ("worker-0", [0, 0, 0, 0], (0, 0), "label counts"),
        ("worker-0", [0, 0, 0, 0], (1, 1, 1), "label counts"),
        ("miner-0", [0, 0, 0, 0], (1, 1), "not a worker's"),
    ],
)
def test_unsound_updates_are_refused(worker, values, counts, complaint):
    chain = blocks.start()
    with pytest.raises(RuleError, match=complaint):
        blocks.execute(chain, [blocks.update(chain, worker, values, counts)])


def test_a_block_takes_one_update_a_worker_and_none_from_an_earlier_height():
    chain = blocks.start()
    twins = [blocks.update(chain, "worker-0"), blocks.update(chain, "worker-0", [0] * 4)]
    with pytest.raises(RuleError, match="one a member"):
        blocks.execute(chain, twins)
    with pytest.raises(RuleError, match="another block"):
        blocks.execute(blocks.execute(chain).chain, twins[:1])


def test_replaying_a_commit_gives_the_miners_state():
    chain = blocks.start()
    executed = blocks.execute(chain)
    assert apply_commit(chain, blocks.certify(chain, executed.block)).state == executed.chain.state


def test_kept_updates_outlive_their_workers_absence(averaging):
    chain = blocks.restart(averaging, aggregation=PerWorkerModels())
    chain = blocks.execute(
        chain, [blocks.update(chain, w, [99, 1, 1, 1]) for w in chain.workers[:4]]
    ).chain
    chain = blocks.execute(
        chain, [blocks.update(chain, w, [99, 2, 2, 2]) for w in chain.workers[2:5]]
    ).chain
    assert chain.state.contributors == chain.workers[:5]
    assert (
        unpack_vector(chain.state.parameters).reshape(5, 4)[:, :2].tolist()
        == [[10, 1]] * 2 + [[10, 2]] * 3
    )


def test_kept_updates_are_in_name_order_and_leave_with_a_removed_worker():
    chain = blocks.restart(blocks.start(), aggregation=PerWorkerModels())
    removal = [blocks.signer(chain, n).sign(Approval(0, None, "worker-6")) for n in chain.members]
    later, earlier = chain.workers[4:], chain.workers[:3]
    chain = blocks.execute(
        chain, [blocks.update(chain, w) for w in later], Transactions(removal)
    ).chain
    assert list(chain.state.reputations) == ["worker-4", "worker-5"]
    chain = blocks.execute(chain, [blocks.update(chain, w) for w in earlier]).chain
    assert chain.state.contributors == (*earlier, "worker-4", "worker-5")


def test_half_of_the_updates_cannot_raise_the_median_weight(averaging):
    sizes = zip(averaging.workers, [10, 10, 1000, 1000], strict=False)
    updates = [blocks.update(averaging, w, [8 * (n > 10)] * 4, (n, 0)) for w, n in sizes]
    assert get_model(blocks.execute(averaging, updates))[0] == 8 * 60 / 80


def test_half_of_the_updates_cannot_raise_the_median_step(averaging):
    chain = blocks.restart(averaging, norm_multiple_max=3.0)
    chain = blocks.execute(chain, [blocks.update(chain, w, [100] * 4) for w in chain.workers]).chain
    values = zip(chain.workers, [101, 101, 150, 150], strict=False)
    updates = [blocks.update(chain, worker, [value] * 4) for worker, value in values]
    np.testing.assert_allclose(get_model(blocks.execute(chain, updates)), [102] * 4)


@pytest.mark.parametrize(
    ("norms", "expected"),
    [
        ([1e9, 2.0, 0.0, 1e8, 1.0], 2),
        ([None, 2.0, None, 3.0, 1.0], 3),
        ([None, 2.0, None, None, 1.0], 100),  # the median of the updates' own norms
        ([0.0] * 5, 0),
    ],
)
def test_two_liars_cannot_set_the_expected_norm(norms, expected):
    chain = blocks.restart(blocks.start(), norm_multiple_max=1.0)
    values = zip(chain.workers, [800, *[100] * 6], strict=True)
    updates = [blocks.update(chain, worker, [value, 0, 0, 0]) for worker, value in values]
    moments = blocks.execute(chain, updates, norm=norms).chain.state.moments
    assert np.frombuffer(moments.first)[0] / 0.1 == pytest.approx(expected)


def test_updates_of_no_length_need_no_clipping(averaging):
    chain = blocks.restart(averaging, norm_multiple_max=3.0)
    updates = [blocks.update(chain, worker, [0] * 4) for worker in chain.workers]
    assert get_model(blocks.execute(chain, updates)).tolist() == [0] * 4


def test_a_gradient_as_small_as_adams_epsilon_takes_half_a_step():
    chain = blocks.start()
    updates = [blocks.update(chain, worker, [1e-8] * 4) for worker in chain.workers]
    np.testing.assert_allclose(get_model(blocks.execute(chain, updates)), [-0.005] * 4, rtol=1e-5)


@pytest.mark.parametrize(("score", "standing"), [(0, "accepted"), (-1, "refused")])
def test_a_good_reputation_does_not_excuse_a_score_below_the_least(score, standing):
    executed = blocks.execute(blocks.execute(blocks.start()).chain, score=lambda *_: score)
    assert get_outcome(executed, "worker-0") == (standing, score)
    assert executed.chain.state.reputations["worker-0"] == 787  # seven eighths of 900, floored


def test_a_block_that_trains_starts_the_counts_afresh_and_notes_the_classes_held():
    chain = blocks.restart(blocks.start(), class_count=3)

    def get_updates():
        counts = [(1, 0, 1), (1, 0, 0), (1, 0, 0)]
        return [blocks.update(chain, chain.workers[n], counts=c) for n, c in enumerate(counts)]

    chain = blocks.execute(chain, get_updates(), score=lambda *_: -1).chain
    assert (chain.state.attempt, chain.state.idle_blocks) == (1, 1)
    state = blocks.execute(chain, get_updates(), score=lambda *_: 1000).chain.state
    assert (state.round, state.attempt, state.idle_blocks, state.held_classes) == (1, 0, 0, (0, 2))


def test_a_validator_is_paid_if_it_marked_something_and_agreed_on_all_that_it_marked():
    chain = blocks.start()
    updates = [blocks.update(chain, worker) for worker in chain.workers]
    good, bad = updates[:-1], updates[-1:]

    def score(index, worker):
        return -900 if worker == "worker-6" and index != 4 else 900

    marked = [good, bad, updates, updates, updates]  # the last of these passes the bad update
    verdicts = [blocks.verdicts(chain, each, score)[index] for index, each in enumerate(marked)]
    executed = mine(
        chain, blocks.signer(chain, chain.get_proposer(0)), 0, Contents(updates, verdicts)
    )
    rewards = read(executed.block.header, Header).rewards
    assert list(rewards) == sorted(rewards)
    others = dict.fromkeys(chain.workers, 4) | {"worker-6": -8, chain.get_proposer(0): 6}
    fees = [dict(rewards).get(v.signer, 0) - others.get(v.signer, 0) for v in verdicts]
    assert fees == [2, 2, 2, 2, 0]
