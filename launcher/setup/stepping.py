"""Turns a task's strategy and defence into the step that goes on the chain."""

from collections.abc import Mapping
from typing import Any

from bqfl.ledger.aggregation.program import Program
from bqfl.ledger.aggregation.tracing import TracedState, trace
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import PerWorkerModels
from bqfl.qnn.arrays import Floats
from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods.base import Updates
from bqfl.qnn.methods.runner import Runner
from bqfl.qnn.user_code import blaming


def make_aggregation(runner: Runner, first: Floats) -> Program | PerWorkerModels:
    methods = runner.methods
    if methods.strategy.method.keeps_each_model:
        return PerWorkerModels()

    def step(given: Mapping[str, Any], state: TracedState) -> Any:
        shared = runner.share(given["parameters"], given["round"], given["rounds"], state)
        shared = shared._replace(first_parameters=given["first_parameters"])
        updates = Updates(*(given.get(field) for field in Updates._fields))  # type: ignore[arg-type]
        return methods.take_step(shared, updates)

    update_size = len(runner.get_origin(runner.share(first)))
    whole = " or ".join(each.file.origin for each in methods if each.file) or "the chain's step"
    with blaming(whole, "the chain's step fails", worded=(RuleError, LearningError)):
        return trace(step, len(first), update_size, runner.site.model.class_count)
