"""The methods and files that a task's settings name."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.settings import TaskSettings, split_attack
from bqfl.qnn.engine import circuits
from bqfl.qnn.methods.base import Defence, Strategy
from bqfl.qnn.methods.catalogue import load_named
from bqfl.qnn.methods.names import MethodName
from bqfl.qnn.methods.runner import Methods
from bqfl.qnn.user_code import Code, File


def load_methods(task: TaskSettings) -> Methods:
    """Runs the user's files, if the task names any."""
    return Methods(load_named(Strategy, task.strategy), load_named(Defence, task.defence))


def read_code(task: TaskSettings) -> Code:
    """The user's files that every member needs."""
    circuit = task.circuit.rpartition(":")[0]
    if not circuit and task.circuit not in circuits.SHIPPED:
        raise UserError(f"--circuit takes {', '.join(circuits.SHIPPED)} or FILE.py:FUNCTION")
    paths = {
        "circuit": circuit,
        "strategy": MethodName.parse(task.strategy).path,
        "defence": MethodName.parse(task.defence).path,
    }
    return {kind: File.read(Path(path)) for kind, path in paths.items() if path}


def move_code(task: TaskSettings, move: Callable[[str], str]) -> TaskSettings:
    """The same task, with `move` applied to the path of each file of code that it names."""

    def move_method(text: str) -> str:
        name = MethodName.parse(text)
        return str(name._replace(path=move(name.path))) if name.path else text

    path, _, function = task.circuit.rpartition(":")
    attacks = map(split_attack, task.attack)
    return replace(
        task,
        circuit=f"{move(path)}:{function}" if path else task.circuit,
        strategy=move_method(task.strategy),
        defence=move_method(task.defence),
        attack=tuple(f"{move_method(kind)}:{targets}" for kind, targets in attacks),
    )


def find_code(task: TaskSettings) -> list[str]:
    """The path of each file of code that the task names."""
    paths: dict[str, str] = {}
    move_code(task, lambda path: paths.setdefault(path, path))
    return list(paths)
