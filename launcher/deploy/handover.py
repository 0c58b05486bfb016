"""What invitations and proposals share: they come from another party, so all in them is checked."""

import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bqfl.launcher.errors import UserError
from bqfl.ledger.codec import BlobId, decode, encode
from bqfl.ledger.errors import require
from bqfl.ledger.genesis import Plan, check_plan
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.arrays import Array
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.limits import read_whole
from bqfl.qnn.data.names import fold, fold_value
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.encodings.rows import is_sound
from bqfl.qnn.spec import Inputs, Loss, Quantum, Spec

_QUBITS_MAX = 16
_COUNT_MAX, _DECAY_MAX = 1e12, 1e4  # beyond any real task's, and well within single precision


class SharedTask(NamedTuple):
    """All of a task that changes hands. Code never does."""

    plan: Plan
    reference: Samples

    @property
    def plan_id(self) -> BlobId:
        return BlobId.of(encode(self.plan))

    @property
    def spec(self) -> Spec:
        return get_spec(self.plan.task)

    @property
    def form(self) -> Form:
        return Form.of(self.spec, self.reference.inputs.shape[1:])

    def pack_reference(self) -> bytes:
        self.reference.save(packed := io.BytesIO())
        return packed.getvalue()


def open_task(plan: Plan, reference: bytes, origin: Path) -> SharedTask:
    """Raises `RuleError` if it is not sound."""
    check_plan(plan)
    task = SharedTask(plan, Samples.parse(io.BytesIO(reference), origin))
    spec, (inputs, labels) = task.spec, task.reference
    columns = spec.inputs.columns
    require(task.reference.digest() == plan.task.reference_hash, "the shared samples are others")
    require(len(spec.classes) == plan.task.class_count, "its classes are miscounted")
    require(
        len(labels) and 0 <= labels.min() <= labels.max() < len(spec.classes),
        "the shared samples are of other classes",
    )
    require(
        inputs.shape[1:] == (len(columns),) if columns else inputs.shape[3:] in ((), (3,)),
        "the shared samples have another shape",
    )
    _check_schema(spec.inputs, inputs)
    if scaling := spec.inputs.scaling:
        is_fit = is_sound(scaling, inputs[0].size, spec.inputs.qubits)
        require(is_fit, "its scaling does not match its samples")
    if spec.loss:
        require(_is_possible(spec.loss, spec), "its loss is impossible")
    if pixel_range := spec.inputs.pixel_range:
        require(0 < pixel_range[1] - pixel_range[0] < math.inf, "its range of pixels is empty")
    require(1 <= spec.inputs.qubits <= _QUBITS_MAX, f"a task has at most {_QUBITS_MAX} qubits")
    require(spec.batch_size > 0, "its batches are empty")
    if privacy := spec.privacy:
        require(
            0 < privacy.epsilon < math.inf and 0 < privacy.delta < 1 and privacy.releases > 0,
            "its privacy budget is out of range",
        )
    return task


def _is_possible(loss: Loss, spec: Spec) -> bool:
    has_readout = isinstance(spec.network, Quantum) and spec.network.readout == "trained"
    return (
        len(loss.class_sizes) == len(spec.classes)
        and all(1 <= count <= _COUNT_MAX for count in (*loss.class_sizes, loss.workers))
        and 0 <= loss.decay <= (_DECAY_MAX if has_readout else 0)
    )


def _check_schema(stated: Inputs, inputs: Array) -> None:
    names = tuple(column.name for column in stated.schema)
    if names:
        require(
            inputs.shape[1:] == (len(names),) and stated.columns in ((), names),
            "its schema does not match its samples",
        )
    require(len(set(map(fold, names))) == len(names), "its schema has two columns of one name")
    if layout := stated.layout:
        named = [*names, layout.label]
        require(
            names and len(set(named)) == len(named) and set(named) <= set(layout.titles),
            "its schema does not match its table",
        )
    for column, values in zip(stated.schema, inputs.T, strict=False):
        require(
            bool(column.levels) == (column.kind == "category")
            and len(set(map(fold_value, column.levels))) == len(column.levels),
            "its schema has impossible levels",
        )
        is_known = np.isin(values, range(len(column.levels))) | np.isnan(values)
        require(column.kind != "category" or is_known.all(), "its samples have other levels")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned(path: Path, formats: dict[int, type]) -> Any:
    """Raises `RuleError` if the file is none of them."""
    content, latest = read_whole(path), max(formats)
    try:
        format = msgspec.msgpack.decode(content, type=_Versioned).format
    except msgspec.DecodeError, RecursionError:
        format = latest
    if format > latest:
        raise UserError(
            f"{path} has format {format}, so it is another kind of file or from a later release; "
            "check that it is the right one, or upgrade bqfl"
        )
    return decode(content, formats.get(format, formats[latest]))


def write_new(path: Path, content: object) -> None:
    encoded = encode(content)
    with path.open("xb") as file:
        file.write(encoded)
