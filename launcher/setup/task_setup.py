"""Turns a task into a plan, and a plan into a genesis. Nothing here writes to disk."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.attacks import get_attacks
from bqfl.launcher.setup.decisions import Tell
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.members import PAY, Applicant, get_roles, make_member
from bqfl.launcher.setup.methods import read_code
from bqfl.launcher.setup.rehearsal import rehearse
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.launcher.setup.start_model import StartModel, read_start
from bqfl.launcher.setup.stepping import make_aggregation
from bqfl.launcher.setup.task_data import deal_shards, fill_in, load_dataset, take_reference
from bqfl.launcher.setup.task_loss import WEIGHT_MULTIPLE_MAX
from bqfl.launcher.setup.task_spec import make_spec
from bqfl.ledger import genesis as rules
from bqfl.ledger.codec import encode, pack_vector
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.methods.base import Strategy
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class TaskSetup:
    """A task's data, spec and plan, each worked out once. `task` has every default filled in."""

    def __init__(
        self,
        task: TaskSettings,
        shared: Dataset | None = None,
        data: InMemory | None = None,
        tell: Tell | None = None,
        last: Spec | None = None,
    ) -> None:
        """`shared` holds the reference set of the `last` task, to keep in place of any data."""
        self._last = last
        self._start = read_start(Path(task.start_from)) if task.start_from else None
        self.dataset = shared or _load_dataset(task, self._start, data)
        if tell and not shared:
            tell(self.dataset)
        reference, self.train = take_reference(task, self.dataset.train)
        self.reference = shared.train if shared else reference
        self.task = fill_in(task, self.dataset)
        self.code = read_code(task)

    def deal_shards(self, workers: Sequence[str] = ()) -> dict[str, Samples]:
        """To those `workers`, or else to a new chain's."""
        names = workers or get_roles(self.task)
        return deal_shards(self.task, self.train, len(self.dataset.classes), names)

    @functools.cached_property
    def spec(self) -> Spec:
        spec = make_spec(self.task, self.dataset, self.reference, self.code, self._last)
        return self._start.fit(spec, self.reference) if self._start else spec

    @functools.cached_property
    def classifier(self) -> Classifier:
        from bqfl.qnn.classifier import Classifier

        return Classifier(self.spec, self.reference, self.code)

    @functools.cached_property
    def plan(self) -> rules.Plan:
        task, spec, classifier, start = self.task, self.spec, self.classifier, self._start
        first = start.get_parameters(classifier) if start else classifier.initialise(task.seed)
        runner = classifier.make_plain_runner(classifier.reference, first)
        ledger_task = rules.Task(
            task.rounds,
            task.seed,
            len(self.dataset.classes),
            make_aggregation(runner, first),
            _get_screening(classifier.methods.strategy.method),
            PAY,
            self.reference.digest(),
            encode(spec),
        )
        plan = rules.Plan(ledger_task, pack_vector(first))
        if spec.attacks or any(method.file for method in classifier.methods):
            rehearse(plan, spec, self.code, self.reference, get_attacks(task))
        return plan

    def make_genesis(self, applicants: Iterable[Applicant]) -> rules.Genesis:
        ordered, plan = sorted(applicants), self.plan
        members = tuple(make_member(applicant, len(ordered)) for applicant in ordered)
        genesis = rules.Genesis(
            rules.CHAIN_FORMAT, members, self.task.byzantine, plan.task, plan.parameters
        )
        rules.check_genesis(genesis)
        return genesis


def _get_screening(strategy: Strategy) -> rules.Screening:
    bars = strategy.quality_min, strategy.reputation_min
    if not all(-1 < bar <= 1 for bar in bars):
        raise UserError("a strategy's quality_min and reputation_min lie above -1, and up to 1")
    score_min, reputation_min = (round(rules.SCORE_MAX * bar) for bar in bars)
    return rules.Screening(
        score_min,
        reputation_min,
        reputation_memory=8,
        norm_multiple_max=None,
        weight_multiple_max=WEIGHT_MULTIPLE_MAX,
    )


def _load_dataset(task: TaskSettings, start: StartModel | None, data: InMemory | None) -> Dataset:
    if start is None:
        return load_dataset(task, data=data)
    return load_dataset(task, start.read_seen(), Form.of(start.spec, start.sample_shape), data)
