"""The entry point. Commands import JAX and ZeroMQ only when they need them."""

import contextlib
import errno
import io
import logging
import os
import sys
import threading

import click

from bqfl.launcher.commands import (
    chain,
    evaluate,
    init,
    member,
    model,
    node,
    own_data,
    parties,
    research,
    run,
    service,
    status,
    sweep,
    task,
    verify,
)
from bqfl.launcher.errors import ERRORS
from bqfl.node.errors import DeadEnd

_CURES = {
    errno.ENOSPC: "; free some space and start again",
    errno.ENOENT: "; check the path",
    errno.EEXIST: "; choose another name",
    errno.EACCES: "; check its owner and mode",
}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="bqfl")
def bqfl() -> None:
    """Quantum federated learning on a blockchain, with no server to lose.

    Start with `bqfl run`, which trains a classifier on a sample of MNIST with seven workers and
    two miners. Each node lives in a folder called its home. Where a command takes a PATH, give
    one home or a folder of homes.
    """


for command in (
    *(run.run, init.init, node.node, service.service, node.rebuild, node.unmute),
    *(status.status, verify.verify, chain.chain),
    *(model.predict, model.export, evaluate.evaluate),
    *(research.report, sweep.sweep, research.experiment),
    *(parties.card, parties.genesis, parties.invite, parties.join, member.member, member.transfer),
    *(task.task, task.upgrade, own_data.data),
):
    bqfl.add_command(command)


def main() -> None:
    code = _run_command()
    if threading.active_count() == 1:
        sys.exit(code)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    # A node's threads may be in the middle of a JAX call, which an orderly exit would crash.
    os._exit(code)


def _run_command() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names may be in any script
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bqfl.qnn").setLevel(logging.INFO)
    try:
        # `bqfl run` forks its nodes, which start again at `main`.
        return int(bqfl.main(prog_name="bqfl", standalone_mode=False, obj=main) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 2
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "bqfl"
        problem = f"{error.format_message()} See `{path} --help`."
    except DeadEnd as error:
        click.echo(f"error: {error}", err=True)
        return 1
    except ERRORS as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.filename or 'the system says'}: {error.strerror or error}"
        problem += _CURES.get(error.errno or 0, "")
    except click.Abort:
        return 130
    click.echo(f"error: {problem}", err=True)
    return 2
