"""Turns the fields of `TaskSettings` into options, so that each setting is defined once."""

import functools
import shlex
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import inspect

from bqfl.launcher.setup.budgets import WAIVER
from bqfl.launcher.setup.defaults import override
from bqfl.launcher.setup.settings import TaskSettings, check_settings, get_flag, read_config
from bqfl.qnn.methods.base import Strategy
from bqfl.qnn.methods.catalogue import SHIPPED

Command = Callable[..., Any]

_METAVARS = {"attack": "KIND:NODES", "ignore": "COLUMN"}

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
next_task_option = click.option(
    "--next-task",
    is_flag=True,
    help="Start another task on the same chain. What you named for the last task is kept.",
)
give_up_privacy_option = click.option(
    WAIVER, is_flag=True, help="Let the next task void the --epsilon of earlier ones."
)
task_number_option = click.option(
    "--task", type=click.IntRange(1), metavar="N", help="Which task, from 1.  [default: the latest]"
)
height_option = click.option(
    "--height", type=click.IntRange(0), metavar="H", help="Use the model as it was after block H."
)
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "gpu"], case_sensitive=False),
    default="cpu",
    envvar="BQFL_DEVICE",
    help="Where to train and validate.  [default: cpu]",
)


def task_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Passes the command `given`: only what the user set, with options overriding the file."""
    info = inspect.type_info(TaskSettings)
    assert isinstance(info, inspect.StructType)
    fields = [field for field in info.fields if field.name not in without]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_given(config: Path | None, **arguments: Any) -> Any:
            options = {field.name: arguments.pop(field.name) for field in fields}
            changes = {name: value for name, value in options.items() if value not in (None, ())}
            given = override(read_config(config) if config else {}, check_settings(changes))
            return command(given=given, **arguments)

        decorated: Command = with_given
        for field in reversed(fields):
            decorated = _get_option(field)(decorated)
        config_help = "A TOML file with any of the task's settings below."
        return click.option("--config", type=FILE, envvar="BQFL_CONFIG", help=config_help)(
            decorated
        )

    return decorate


def _get_option(field: inspect.Field) -> Callable[[Command], Command]:
    described = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
    assert isinstance(described, inspect.Metadata) and described.extra_json_schema
    defaults = (
        []
        if field.default in (None, ()) or field.default is False
        else [f"default: {field.default}"]
    )
    defaults += [
        f"{name}: {strategy.defaults[field.name]}"
        for name, strategy in SHIPPED[Strategy].items()
        if field.name in strategy.defaults
    ]
    description = described.extra_json_schema["description"]
    flag = get_flag(field.name)
    option = functools.partial(
        click.option,
        default=None,
        envvar=f"BQFL_{field.name.upper()}",
        help=f"{description}  [{'; '.join(defaults)}]" if defaults else description,
    )
    match described.type:
        case inspect.BoolType():
            return option(f"{flag}/--no-{flag[2:]}")
        case inspect.LiteralType(values=values):
            return option(flag, type=click.Choice(values, case_sensitive=False))
        case inspect.IntType(ge=low, le=high):
            return option(flag, type=_Count(low, high), metavar="N")
        case inspect.VarTupleType():
            return option(flag, multiple=True, type=_Repeated(), metavar=_METAVARS[field.name])
        case inspect.FloatType():
            return option(flag, type=float, metavar="X")
    return option(flag)


class _Repeated(click.types.StringParamType):
    """In a variable, the values are apart by blanks, and quoted if they have any."""

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        try:
            return shlex.split(rv)
        except ValueError as error:
            raise click.UsageError(f"cannot split {rv!r} into values ({error})") from error


class _Count(click.types.IntParamType):
    """Like `click.IntRange`, but its range shows only in errors, where it helps."""

    name = "whole number"

    def __init__(self, low: int | None, high: int | None) -> None:
        self._range = click.IntRange(low, high)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(self._range.convert(click.INT.convert(value, param, ctx), param, ctx))
