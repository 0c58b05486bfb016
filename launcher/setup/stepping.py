"""Turns a task's strategy and defence into the step that goes on the chain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from bqfl.ledger.aggregation.program import Constant, Program
from bqfl.ledger.aggregation.tracing import TracedState, trace
from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import PerWorkerModels, Plan
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.arrays import Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods.base import Updates
from bqfl.qnn.methods.runner import Runner
from bqfl.qnn.user_code import Code, blaming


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


def has_named_step(plan: Plan, reference: Samples, code: Code) -> bool:
    """Whether another party's step is what its strategy and defence give here. Only their names are
    shown to people, and only the step is run."""
    if not isinstance(theirs := plan.task.aggregation, Program):
        return True
    from bqfl.qnn.classifier import Classifier

    classifier, first = (
        Classifier(get_spec(plan.task), reference, code),
        unpack_vector(plan.parameters),
    )
    ours = make_aggregation(classifier.make_plain_runner(classifier.reference, first), first)
    return isinstance(ours, Program) and _round_constants(ours) == _round_constants(theirs)


def _round_constants(program: Program) -> Program:
    """To single precision, as one that a user worked out, say by `exp`, may vary with the CPU."""
    with np.errstate(over="ignore"):
        lines = [
            replace(line, values=pack_vector(np.frombuffer(line.values, "<f8")))
            if isinstance(line, Constant)
            else line
            for line in program.lines
        ]
    return replace(program, lines=tuple(lines))
