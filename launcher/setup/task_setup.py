"""Turns a task into a plan, and a plan into a genesis. Nothing here writes to disk."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bqfl.launcher.setup.members import PAY, Applicant, get_roles, make_member
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.launcher.setup.start_model import read_start
from bqfl.launcher.setup.task_data import deal_shards, fill_in, load_dataset
from bqfl.launcher.setup.task_spec import make_spec, read_code
from bqfl.ledger import genesis as rules
from bqfl.ledger.codec import encode, pack_vector
from bqfl.qnn.data import splits
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class TaskSetup:
    """A task's data, spec and plan, each worked out once. `task` has every default filled in."""

    def __init__(self, task: TaskSettings, shared: Dataset | None = None) -> None:
        """`shared` holds a reference set to keep, in place of the task's data."""
        self._start = read_start(Path(task.start_from)) if task.start_from else None
        self.dataset = shared or load_dataset(task, self._start.read_seen() if self._start else ())
        reference, self.train = splits.hold_out_reference(self.dataset.train, task.seed)
        self.reference = shared.train if shared else reference
        self.task = fill_in(task, self.dataset)
        self.code = read_code(task)

    def deal_shards(self, workers: Sequence[str] = ()) -> dict[str, Samples]:
        """To those `workers`, or else to a new chain's."""
        names = workers or get_roles(self.task)
        return deal_shards(self.task, self.train, len(self.dataset.classes), names)

    @functools.cached_property
    def spec(self) -> Spec:
        spec = make_spec(self.task, self.dataset, self.reference, self.code)
        return self._start.fit(spec, self.reference) if self._start else spec

    @functools.cached_property
    def classifier(self) -> Classifier:
        from bqfl.qnn.classifier import Classifier

        return Classifier(self.spec, self.reference, self.code)

    @functools.cached_property
    def plan(self) -> rules.Plan:
        task = self.task
        aggregations: dict[str, rules.Adam | rules.PerWorkerModels] = {
            "grad": rules.Adam(task.learning_rate, final_rate_share=0.05, beta1=0.8, beta2=0.99),
            "inf": rules.PerWorkerModels(),
        }
        ledger_task = rules.Task(
            task.rounds,
            task.seed,
            len(self.dataset.classes),
            aggregations.get(task.strategy, rules.Average()),
            _get_screening(task),
            PAY,
            self.reference.digest(),
            encode(self.spec),
        )
        classifier, start = self.classifier, self._start
        first = start.get_parameters(classifier) if start else classifier.initialise(task.seed)
        return rules.Plan(ledger_task, pack_vector(first))

    def make_genesis(self, applicants: Iterable[Applicant]) -> rules.Genesis:
        ordered, plan = sorted(applicants), self.plan
        members = tuple(make_member(applicant, len(ordered)) for applicant in ordered)
        genesis = rules.Genesis(
            rules.CHAIN_FORMAT, members, self.task.byzantine, plan.task, plan.parameters
        )
        rules.check_genesis(genesis)
        return genesis


def _get_screening(task: TaskSettings) -> rules.Screening:
    score_min, reputation_min = (-300, 100) if task.strategy == "grad" else (-150, -100)
    return rules.Screening(
        score_min,
        reputation_min,
        reputation_memory=8,
        norm_multiple_max=2.0 if task.defence == "scores" else None,
        weight_multiple_max=3,
        combination="mean" if task.defence in ("scores", "none") else task.defence,
    )
