"""The task as users state it. Each field is a command-line option and a key of the TOML file."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from launcher.errors import UserError
from node.files import read_toml
from qnn.spec import Encoding, Readout, Strategy


def _count(low: int, high: int, description: str) -> Meta:
    return Meta(ge=low, le=high, description=description)


class Task(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    data: Annotated[str, Meta(description="mnist-sample, mnist or fashion-mnist.")] = "mnist-sample"
    strategy: Annotated[
        Strategy,
        Meta(description="grad sends one batch's gradient; avg is the paper's FedAvg."),
    ] = "grad"
    rounds: Annotated[int, _count(1, 10**7, "Training rounds; a block holds one.")] = 300
    workers: Annotated[int, _count(1, 100, "Nodes that hold data and train.")] = 7
    miners: Annotated[int, _count(0, 100, "Nodes that are first in line to make blocks.")] = 2
    byzantine: Annotated[
        int | None,
        Meta(description="Members that may lie; by default (n - 1) // 3. With 0, more may die."),
    ] = None
    classes_per_worker: Annotated[int, _count(1, 1000, "m of the cycle-m split.")] = 2
    qubits: Annotated[int, _count(2, 16, "Images are resized to 2^qubits pixels.")] = 8
    layers: Annotated[int, _count(1, 256, "Depth of the circuit.")] = 16
    encoding: Annotated[
        Encoding, Meta(description="Subtract nothing, the mean image or 0.5 from the pixels.")
    ] = "vanilla"
    antialias: Annotated[bool, Meta(description="Smooth images while resizing them.")] = True
    readout: Annotated[
        Readout,
        Meta(description="A trained observable, <Z> of each qubit, or the first outcomes."),
    ] = "trained"
    batch_size: Annotated[int, _count(1, 2**20, "Samples in a worker's batch.")] = 128
    learning_rate: Annotated[float, Meta(gt=0, le=10, description="Of the optimiser.")] = 0.03
    local_epochs: Annotated[int, _count(1, 1000, "Passes over the shard a round (avg).")] = 5
    local_steps: Annotated[int, _count(0, 10**6, "Batches a round, in place of epochs (avg).")] = 0
    seed: Annotated[int, _count(0, 2**32, "The same seed gives the same model.")] = 0


_PAPER = {"rounds": 10, "layers": 6, "antialias": False, "readout": "z", "learning_rate": 0.01}
STRATEGY_DEFAULTS: dict[str, dict[str, Any]] = {"avg": _PAPER}


def get_flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def read_config(path: Path) -> dict[str, Any]:
    """Keys may be spelled as options are, with hyphens."""
    given = {
        key.lower().replace("-", "_"): value.lower()
        if key.lower() in _WORDS and isinstance(value, str)
        else value
        for key, value in read_toml(path, dict[str, Any]).items()
    }
    for key in given.keys() - set(Task.__struct_fields__):
        close = difflib.get_close_matches(key, Task.__struct_fields__, n=1)
        cure = f"did you mean {close[0]}?" if close else "see `bqfl run --help`"
        raise UserError(f"{path} has an unknown setting, {key}; {cure}")
    try:
        msgspec.convert(given, Task)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not valid: {error}; see `bqfl run --help`") from error
    return given


_WORDS = ("strategy", "encoding", "readout")


def resolve(given: Mapping[str, Any]) -> Task:
    """Fills in the strategy's defaults, and refuses settings that cannot work together."""
    try:
        task = msgspec.convert(
            STRATEGY_DEFAULTS.get(given.get("strategy", ""), {}) | {**given}, Task
        )
    except msgspec.ValidationError as error:
        raise UserError(f"the task is not valid: {error}; see `bqfl run --help`") from error
    if task.byzantine is not None and task.byzantine < 0:
        raise UserError("--byzantine counts members, so give 0 or more")
    for field in ("local_epochs", "local_steps"):
        if task.strategy == "grad" and getattr(task, field) != getattr(Task(), field):
            raise UserError(
                f"grad takes no local steps; drop {get_flag(field)} or use --strategy avg"
            )
    return task


def to_settings(task: Task) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(task).items() if value is not None}


def get_node_names(task: Task) -> list[str]:
    workers = [f"worker-{index}" for index in range(task.workers)]
    return workers + [f"miner-{index}" for index in range(task.miners)]
