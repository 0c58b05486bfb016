"""A task's epsilon is the total for a sample, over every task of the chain."""

import numpy as np
import pytest
from dp_accounting import dp_event, rdp
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.budgets import carry_budgets, check_more_rounds
from bqfl.launcher.setup.changes import add_task
from bqfl.ledger.codec import BlobId, encode, pack_vector
from bqfl.ledger.genesis import Plan
from bqfl.ledger.state import Chain, EndedTask
from bqfl.node.core.jobs import Attempt, TrainJob
from bqfl.node.process.assembly import Assembly
from bqfl.node.process.budget import get_starts, read_budgets
from bqfl.node.sim.toy import make_genesis
from bqfl.node.storage.home import Home
from bqfl.qnn.classifier import Classifier
from bqfl.qnn.data.overlap import Rows, may_overlap
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Inputs, Perceptron, Privacy, Spec

DELTA, RELEASES, BATCH = 1e-5, 50, 20
POOL = Samples(np.random.default_rng(0).normal(size=(1000, 4)), np.arange(1000) % 2)
SHARED, FIRST, SECOND = (
    POOL.take(slice(990, None)),
    POOL.take(slice(200)),
    POOL.take(slice(200, 900)),
)


def make_plan(epsilon):
    privacy = epsilon and Privacy(float(epsilon), DELTA, RELEASES)
    inputs = Inputs(4, "vanilla", True)
    spec = Spec("grad", ("a", "b"), inputs, Perceptron(1), BATCH, 1.0, 1, 0, True, privacy=privacy)
    return Plan(replace(make_genesis().task, rounds=40, learning=encode(spec)), bytes(4))


class Story:
    """Workers' homes, on a chain whose state is made by hand."""

    def __init__(self, path, epsilon, *shards):
        self.chain = Chain.start(replace(make_genesis(), task=make_plan(epsilon).task))
        self.homes = [Home(path / str(index)) for index in range(len(shards))]
        for home, shard in zip(self.homes, shards, strict=True):
            home.path.mkdir()
            shard.save(home.shard_path)
            SHARED.save(home.reference_path)

    def train(self, blocks=40):
        state = self.chain.state
        self.chain = self.chain.with_state(replace(state, height=state.height + blocks, round=40))

    def deal(self, epsilon, *shards, shared=SHARED, **options):
        named, plan = dict(enumerate(shards)), make_plan(epsilon)
        return carry_budgets(self.homes, self.chain, plan, shared, named, **options)

    def start(self, plan, *shards):
        state, plan_id = self.chain.state, BlobId.of(encode(plan))
        ended = *state.ended_tasks, EndedTask(state.height + 1, 40, 40, plan_id, (), plan_id)
        state = replace(state, height=state.height + 1, round=0, ended_tasks=ended)
        self.chain = Chain(self.chain.genesis, state, plan)
        for home, shard in zip(self.homes, shards, strict=True):
            add_task(home, state.task_number, plan, SHARED, shard, None)

    def get_budget(self, worker=0):
        home, starts = self.homes[worker], get_starts(self.chain.state)
        return read_budgets(home, self.chain.genesis, starts)[-1]


def use(budget, shard):
    (planned := budget.plan_use(shard)).record()
    return planned.accountant


def compose(*parts):
    """By the library alone: each part is a noise, and how many updates were made with it."""
    accountant = rdp.RdpAccountant(list(range(2, 65)))
    for (rate, multiplier), count in parts:
        gaussian = dp_event.GaussianDpEvent(multiplier)
        accountant.compose(dp_event.PoissonSampledDpEvent(rate, gaussian), count)
    return accountant.get_epsilon(DELTA)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_later_task_gets_only_what_is_left(tmp_path, is_recorded):
    story = Story(tmp_path, 2, FIRST)
    budget = story.get_budget()
    first = (use(budget, FIRST) if is_recorded else budget.get_accountant(FIRST)).noise
    story.train()
    grown = POOL.take(slice(195, 600))  # five of the old samples are enough
    story.start(make_plan(3), grown)
    second = use(story.get_budget(), grown)
    assert second.get_epsilon(0) == pytest.approx(compose((first, 41)), rel=0.02)
    assert 2.9 < compose((first, 41), (second.noise, RELEASES)) <= 3
    assert use(story.get_budget(), grown).noise == second.noise
    assert story.get_budget().get_accountant(SECOND).get_epsilon(0) == 0


def test_a_learner_trains_with_the_noise_that_is_left_and_records_it_first(tmp_path):
    story = Story(tmp_path, 2, FIRST)
    story.train()
    story.start(make_plan(3), FIRST)
    planned, classifier = (
        story.get_budget().plan_use(FIRST),
        Classifier(story.get_budget().spec, SHARED),
    )
    plan = replace(story.chain.plan, parameters=pack_vector(classifier.initialise(0)))
    learner = Assembly("worker-0", None).make_learner(plan, classifier, FIRST, SHARED, planned)
    assert 1.7 < learner.get_epsilon(0) < 2.99 < learner.get_epsilon(learner.releases_max) <= 3
    assert not planned.path.exists()
    learner.train(TrainJob(Attempt(0, 0), plan.parameters, (0, 1), b""))
    assert str(learner.runner.accountant.noise_multiplier) in planned.path.read_text()


def test_a_shard_that_was_replaced_or_deleted_still_counts(tmp_path):
    story = Story(tmp_path, 2, FIRST)
    use(story.get_budget(), FIRST)
    kept = story.get_budget().set_aside(FIRST)
    SECOND.save(story.homes[0].shard_path)
    story.train()
    story.start(make_plan(3), FIRST)
    unused = POOL.take(slice(900, 990))
    assert story.get_budget().get_accountant(FIRST).get_epsilon(0) > 1.7
    assert story.get_budget().get_accountant(unused).get_epsilon(0) == 0
    kept.unlink()
    assert story.get_budget().get_accountant(unused).get_epsilon(0) > 1.7


def test_a_shard_that_grows_in_a_task_keeps_to_its_budget_wherever_the_change_falls(tmp_path):
    small, large = POOL.take(slice(BATCH)), POOL.take(slice(900))
    budget = Story(tmp_path, 2, small).get_budget()
    before, after = use(budget, small).noise, use(budget, large).noise
    for count in (1, 25, 49):
        assert compose((before, count), (after, RELEASES - count)) <= 2


def test_samples_that_change_hands_bring_their_cost_along(tmp_path):
    story = Story(tmp_path, 2, FIRST, SECOND)
    story.train()
    with pytest.raises(LearningError, match=r"spent epsilon 1\.9.*such as --epsilon 2\.\d"):
        story.deal(2, SECOND, FIRST)
    story.start(story.deal(3, SECOND, FIRST), SECOND, FIRST)
    assert story.get_budget(0).get_accountant(SECOND).get_epsilon(0) > 1.7


def test_no_task_claims_or_voids_a_guarantee_in_silence(tmp_path):
    story = Story(tmp_path, 2, FIRST)
    story.train()
    with pytest.raises(UserError, match="would void that"):
        story.deal(None, FIRST)
    with pytest.raises(UserError, match="3 of the task's shared samples"):
        story.deal(3, SECOND, shared=POOL.take(slice(3)))
    story.deal(None, SECOND)
    story.start(story.deal(None, FIRST, is_waived=True), FIRST)
    story.train()
    with pytest.raises(LearningError, match="task 2 used these samples with no privacy budget"):
        story.deal(50, FIRST)


def test_a_guarantee_outlasts_a_task_on_other_samples(tmp_path):
    story = Story(tmp_path, 2, FIRST)
    story.train()
    story.start(story.deal(None, SECOND), SECOND)
    story.train()
    story.deal(None, SECOND)
    with pytest.raises(UserError, match="task 1 kept these samples"):
        story.deal(None, POOL.take(slice(900)))
    story.start(story.deal(None, FIRST, is_waived=True), FIRST)
    story.train()
    story.deal(None, POOL.take(slice(900)))


def test_what_samples_spent_in_other_hands_is_not_forgotten_a_task_later(tmp_path):
    """The third task is one that parties propose, so its plan says nothing of what was spent."""
    story = Story(tmp_path, 2, FIRST, SECOND)
    story.train()
    story.start(story.deal(3, SECOND, FIRST), SECOND, FIRST)
    spent = use(story.get_budget(), SECOND).get_epsilon(41)
    story.train()
    story.start(make_plan(4), SECOND, FIRST)
    assert story.get_budget().get_accountant(SECOND).get_epsilon(0) == pytest.approx(spent)


def test_more_rounds_stay_within_the_budget(tmp_path):
    story = Story(tmp_path, 2, FIRST)
    story.train(blocks=42)
    check_more_rounds(story.chain, RELEASES - 2)
    with pytest.raises(UserError, match="pays for 48 rounds and not 49"):
        check_more_rounds(story.chain, RELEASES - 1)


def test_samples_are_known_through_the_usual_edits():
    named, images = Rows(FIRST.inputs, tuple("abcd")), Rows(np.zeros((3, 4, 4), np.uint8))
    for first, second in [
        (named, Rows(FIRST.inputs[::-1, ::-1], tuple("DCBA"))),
        (named, Rows(FIRST.inputs[:, 1:], tuple("bcd"))),
        (named, Rows(FIRST.inputs * [1, 1, 1000, 1], tuple("abcd"))),
        (named, Rows(FIRST.inputs.astype(np.float32), tuple("wxyz"))),
        (named, Rows(FIRST.inputs[:, 1:])),
        (images, Rows(np.ones((3, 2, 2)))),
        (images, Rows(np.ones((3, 16)))),
    ]:
        assert may_overlap(first, second) and may_overlap(second, first)
    for other in (images, Rows(SECOND.inputs, tuple("abcd")), Rows(np.ones((3, 2)), tuple("xy"))):
        assert not may_overlap(named, other)
