"""When each of a task's settings has an effect."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from bqfl.launcher.setup.in_memory import is_table_in_memory
from bqfl.launcher.setup.methods import load_methods
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.ledger.members import get_faulty_max
from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.published import NAMES
from bqfl.qnn.methods.base import Defence
from bqfl.qnn.methods.defences import ScoreAndClip
from bqfl.qnn.methods.grad import sends_one_gradient

_OF_IMAGES = ("encoding", "antialias")


class Condition(NamedTuple):
    """Some settings have an effect only if this holds."""

    holds: bool
    need: str  # completes "--setting goes with"
    fields: tuple[str, ...]


def get_conditions(task: TaskSettings) -> Iterator[Condition]:
    """Those that the task.toml of every release meets."""
    methods = load_methods(task)
    strategy, defence = methods.strategy.method, methods.defence.method
    is_inf, is_named = strategy.keeps_each_model, task.data.lower() in NAMES
    yield Condition(
        strategy.trains_locally,
        "a strategy that trains locally, such as scaffold",
        ("local_epochs", "local_steps"),
    )
    yield Condition(sends_one_gradient(strategy), "--strategy grad", ("epsilon",))
    yield Condition(is_inf, "--strategy inf", ("density",))
    yield Condition(
        not is_inf or task.network == "circuit", "a strategy other than inf", ("network",)
    )
    is_combining = all(defence.overrides(base, "combine") for base in (Defence, ScoreAndClip))
    yield Condition(not (is_inf and is_combining), "a strategy that averages", ("defence",))
    yield Condition(task.network == "circuit", "--network circuit", ("freeze_circuit",))
    yield Condition(task.readout == "trained", "--readout trained", ("freeze_circuit",))
    yield Condition(task.split in (None, "cycle"), "--split cycle", ("classes_per_worker",))
    yield Condition(task.split == "dirichlet", "--split dirichlet", ("alpha",))
    yield Condition(is_named, "a named data set", ("classes",))
    yield Condition(not is_named, "a table as --data", ("label", "ignore"))


def get_further_conditions(task: TaskSettings, asked: Collection[str]) -> Iterator[Condition]:
    """Those that a task.toml may break, so they bind only the settings that a user `asked` for."""
    yield Condition(task.epsilon is not None, "--epsilon", ("delta",))
    yield Condition(
        task.epsilon is None, "a task without --epsilon, which sets the noise", ("blur",)
    )
    yield Condition(
        not task.local_steps, "--local-steps 0, as steps replace epochs", ("local_epochs",)
    )
    yield Condition(task.network == "circuit", "--network circuit", ("circuit", "readout"))
    yield Condition(
        task.network != "cnn", "--network circuit or small", ("qubits", "layers", *_OF_IMAGES)
    )
    faulty_max = get_faulty_max(task.workers + task.miners, task.byzantine)
    yield Condition(
        faulty_max > 0 or task.defence not in ("trimmed-mean", "multi-krum"),
        "--byzantine 1 or more, which is how many updates it leaves out",
        ("defence",),
    )
    if any(field in asked for field in _OF_IMAGES) and task.data.lower() not in NAMES:
        from bqfl.qnn.data.files import read_file
        from bqfl.qnn.data.sources import holds_arrays

        path = Path(task.data)
        is_table = path.exists() and not (
            holds_arrays(path) and is_image(read_file(path, None).inputs.shape[1:])
        )
        is_table |= is_table_in_memory(task.data)
        yield Condition(not is_table, "images as --data", _OF_IMAGES)
