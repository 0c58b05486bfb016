"""The task as users state it. Each field is a command-line option and a key of the TOML file."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from bqfl.launcher.errors import UserError
from bqfl.node.attacks.kinds import KINDS
from bqfl.node.storage.files import read_toml
from bqfl.qnn.data.published import NAMES
from bqfl.qnn.data.splits import Split
from bqfl.qnn.methods.base import Defence, Strategy
from bqfl.qnn.methods.catalogue import SHIPPED
from bqfl.qnn.methods.names import MethodName
from bqfl.qnn.spec import Density, Encoding, Readout

Preset = Literal["quick", "deep", "wide", "qfedavg"]

LAYERS_MAX = 256


def _help(description: str, low: float | None = None, high: float | None = None) -> Meta:
    return Meta(description=description, ge=low, le=high)


def _list(names: Iterable[str]) -> str:
    return f"{', '.join(names)}, or FILE.py:NAME; settings follow as in 'NAME(key=value)'"


class TaskSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every setting of a task. None stands for a default that depends on the data."""

    data: Annotated[str, _help(f"{', '.join(NAMES)}, or a path.")] = "mnist-sample"
    label: Annotated[str, _help("The column of a table that holds the labels.")] | None = None
    ignore: Annotated[tuple[str, ...], _help("A column of a table to leave out; repeatable.")] = ()
    classes: Annotated[int, _help("Of a named data set: 8, or up to 10.", 2, 10)] | None = None
    strategy: Annotated[str, _help(f"How to train: {_list(SHIPPED[Strategy])}.")] = "grad"
    preset: Annotated[Preset, _help("A tuned set of the settings below.")] | None = None
    rounds: Annotated[int, _help("Training rounds; a block holds one.", 1, 10**7)] = 300
    workers: Annotated[int, _help("Nodes that hold data and train.", 1, 100)] = 7
    miners: Annotated[int, _help("Nodes that are first in line to make blocks.", 0, 100)] = 2
    byzantine: (
        Annotated[int, _help("Members that may lie. With 0, more may die.", 0, 99)] | None
    ) = None
    observe: Annotated[bool, _help("Add an observer, which serves a live page and an API.")] = False
    split: Annotated[Split, _help("How data is dealt: cycle, or iid for your own.")] | None = None
    classes_per_worker: Annotated[int, _help("In the cycle split; the paper's m.", 1, 1000)] = 2
    alpha: Annotated[float, _help("Of the dirichlet split; lower is more uneven.", 0.01, 1e3)] = 0.5
    start_from: (
        Annotated[str, _help("Begin from the model of a run, a home or an exported .npz.")] | None
    ) = None
    network: Annotated[Literal["circuit", "small", "cnn"], _help("What is trained.")] = "circuit"
    circuit: Annotated[str, _help("paper, qcnn, brickwork, or FILE.py:FUNCTION.")] = "paper"
    qubits: Annotated[int, _help("Up to 8, as suits the data.", 2, 16)] | None = None
    layers: Annotated[int, _help("Depth of the circuit.", 1, LAYERS_MAX)] = 16
    freeze_circuit: Annotated[bool, _help("Train only the observable.")] = False
    encoding: Annotated[Encoding, _help("Subtract nothing, the mean or 0.5 from pixels.")] = (
        "vanilla"
    )
    antialias: Annotated[bool, _help("Smooth images while resizing them.")] = True
    readout: Annotated[Readout, _help("A trained observable, each <Z>, or the first outcomes.")] = (
        "trained"
    )
    density: Annotated[Density, _help("How inf models inputs; gaussian is the paper's.")] = (
        "low-rank"
    )
    batch_size: Annotated[int, _help("Samples in a worker's batch.", 1, 2**20)] = 192
    learning_rate: Annotated[float, _help("Of the optimiser.", 1e-9, 10)] = 0.03
    local_epochs: Annotated[int, _help("Passes over the shard in a round.", 1, 1000)] = 5
    local_steps: Annotated[int, _help("Batches in a round, in place of epochs.", 0, 10**6)] = 0
    defence: Annotated[str, _help(f"Against poison: {_list(SHIPPED[Defence])}.")] = "scores"
    attack: Annotated[tuple[str, ...], _help(f"KIND:NODE[,NODE][@ROUND]: {_list(KINDS)}.")] = ()
    blur: Annotated[float, _help("Noise that hides single samples in an update.", 0, 100)] = 2.0
    epsilon: (
        Annotated[float, _help("Each worker's differential-privacy budget.", 0.1, 1e3)] | None
    ) = None
    delta: Annotated[float, _help("Goes with --epsilon.", 1e-12, 0.1)] = 1e-5
    seed: Annotated[int, _help("The same seed gives the same model.", 0, 2**32)] = 0


_WORDS = ("preset", "split", "network", "encoding", "readout", "density")
_METHODS = ("strategy", "defence")


def get_flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def read_config(path: Path) -> dict[str, Any]:
    try:
        return check_settings(read_toml(path, dict[str, Any]))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def check_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be spelled as options are, with hyphens."""
    given = {key.lower().replace("-", "_"): value for key, value in settings.items()}
    for key, value in given.items():
        if key not in TaskSettings.__struct_fields__:
            close = difflib.get_close_matches(key, TaskSettings.__struct_fields__, n=1)
            cure = f"did you mean {close[0]}?" if close else "see `bqfl run --help`"
            raise UserError(f"there is no setting {key}; {cure}")
        value = to_plain(value)
        given[key] = value = _name_columns(value) if key in ("label", "ignore") else value
        if isinstance(value, str | Path):
            text = str(value).lower() if key in _WORDS else str(value)
            text = str(MethodName.parse(text)) if key in _METHODS else text
            given[key] = (text,) if key in ("attack", "ignore") else text
    task = to_task(given)
    return {key: getattr(task, key) for key in given}


def _name_columns(value: Any) -> Any:
    """A column may go by a number."""
    if isinstance(value, list):
        return [_name_columns(item) for item in value]
    return str(value) if type(value) is int else value


def to_plain(value: Any) -> Any:
    """NumPy's numbers and arrays, and pandas' sequences, as Python's own."""
    if isinstance(value, np.floating):  # a row of a DataFrame holds whole numbers as floats too
        return int(value) if float(value).is_integer() else float(str(value))
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def split_attack(text: str) -> tuple[str, str]:
    """(the kind, the nodes and round). A kind may have a colon of its own."""
    kind, _, targets = text.rpartition(":")
    return (kind, targets) if kind and not kind.endswith(".py") else (text, "")


def to_task(settings: Mapping[str, Any]) -> TaskSettings:
    try:
        return msgspec.convert(settings, TaskSettings)
    except msgspec.ValidationError as error:
        raise UserError(f"the task is not valid: {error}; see `bqfl run --help`") from error


def to_settings(task: TaskSettings) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(task).items() if value is not None}
