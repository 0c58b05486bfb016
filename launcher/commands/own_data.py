"""`bqfl data`, and the options with which every command takes a worker's own samples."""

import functools
from pathlib import Path
from typing import Any

import click

from bqfl.launcher.commands.options import FILE, PATH, Command, give_up_privacy_option
from bqfl.launcher.deploy.joining import check_role
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.deploy.shards import Source, add_to_shard, read_shard, replace_shard
from bqfl.launcher.errors import UserError
from bqfl.node.storage.task_files import CODE_KINDS


def code_options(command: Command) -> Command:
    """Passes the command `code`: the paths that were given, by kind."""

    @functools.wraps(command)
    def with_code(**arguments: Any) -> Any:
        code = {kind: path for kind in CODE_KINDS if (path := arguments.pop(kind))}
        return command(code=code, **arguments)

    decorated: Command = with_code
    for kind in reversed(CODE_KINDS):
        about = f"Your copy of the task's own {kind}, if it has one."
        decorated = click.option(f"--{kind}", type=FILE, help=about)(decorated)
    return decorated


def source_options(command: Command) -> Command:
    """Passes the command `source`, which is None without --data."""

    @click.option("--data", help="A worker's own samples: a data set's name, or a path.")
    @click.option("--classes", metavar="NAME,...", help="Use only these classes of it.")
    @click.option("--label", metavar="COLUMN", help="The column of a table that holds the labels.")
    @functools.wraps(command)
    def with_source(data: str | None, classes: str | None, label: str | None, **rest: Any) -> Any:
        if not data and (classes or label):
            raise UserError("--classes and --label say how to read --data; give that too")
        return command(source=Source(data, label, classes) if data else None, **rest)

    return with_source


@click.command()
@click.argument("home", type=PATH)
@source_options
@click.option("--add", "is_adding", is_flag=True, help="Keep the present samples too.")
@give_up_privacy_option
def data(home: Path, source: Source | None, is_adding: bool, give_up_privacy: bool) -> None:
    """Replace a worker's own samples, or add to them.

    A running node takes them up within a few rounds. The old ones stay in the home, and --data
    takes that file to undo a mistake. Samples that were there before keep what they have spent of a
    privacy budget.
    """
    party = Party(home)
    if not source:
        raise click.UsageError("Missing option '--data'.")
    check_role(party.settings, source)
    task, files = party.read_task(party.task_number), party.get_files(party.task_number)
    reading = read_shard(source, task, party)
    if is_adding and files.shard_path.exists():
        reading = add_to_shard(files.read_shard(), reading, task.spec)
    lines = replace_shard(party, reading.shard, give_up_privacy)
    count = len(reading.shard.labels)
    lines.append(f"{party.settings.name} now has {count:,} samples for task {party.task_number}")
    approval = party.home.read_approval()
    if approval and approval.task and approval.epoch == party.history.epoch:
        lines.append("the next task keeps those that you approved it with: approve it with --data")
    click.echo("\n".join(reading.lines + lines))
