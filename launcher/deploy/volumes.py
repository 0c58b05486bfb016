"""What Compose's `setup` service does with volumes that hold a chain already.

It runs at every `docker compose up`, with whatever settings are about. So a task is asked for by
its number, in BQFL_TASK: asking for task 2 again finds that it is there, and starts nothing.
"""

import os
from collections.abc import Mapping
from typing import Any

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.continuation import Request, decide, describe_kept, prepare
from bqfl.launcher.setup.decisions import Tell
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.record import Setup

FIXED_BY_SERVICES = ("workers", "miners", "observe")

_AFRESH = "to discard the chain and start afresh, run `docker compose down --volumes`"


def read_task_number(folder: RunFolder) -> int | None:
    """BQFL_TASK, if it is set. It may name the next task, or any before it."""
    if not (text := os.environ.get("BQFL_TASK", "").strip()):
        return None
    count = folder.read_setup().number if folder.is_set_up else 0
    if text not in map(str, range(1, count + 2)):
        raise UserError(
            f"BQFL_TASK is {text!r}, and the next task of these volumes is number {count + 1}; "
            "set it to that, or unset it"
        )
    return int(text)


def carry_on(
    folder: RunFolder, given: Mapping[str, Any], number: int | None, tell: Tell | None = None
) -> str:
    """Prepares the homes for any change that is asked for. Returns what to tell the user."""
    services = {key: value for key, value in given.items() if key in FIXED_BY_SERVICES}
    if differences := folder.for_task(1).read_setup().get_differences(services):
        raise UserError(f"the volumes hold other nodes ({'; '.join(differences)}); {_AFRESH}")
    settings = {key: value for key, value in given.items() if key not in services}
    request = _decide(folder, settings, number)
    chain = prepare(folder, request._replace(tell=tell))
    lines = [
        f"keeping the keys and genesis of chain {chain.genesis.hash.hex()[:16]}",
        f"task {chain.state.task_number} has {chain.task.rounds} rounds",
    ]
    if request.is_next:
        lines.append(describe_kept(request))
    elif settings.get("rounds", chain.task.rounds) != chain.task.rounds:
        lines.append(
            f"rounds = {settings['rounds']} changes nothing; for more, give over "
            f"{chain.task.rounds}, with BQFL_TASK={chain.state.task_number}"
        )
    return "\n".join(lines)


def _decide(folder: RunFolder, settings: Mapping[str, Any], number: int | None) -> Request:
    latest = folder.read_setup()
    if number and number > latest.number:
        request = decide(folder, settings, next_task=True)
        if not request.is_next:
            raise UserError(
                f"task {latest.number} has these very settings, and has not finished; "
                f"set BQFL_TASK={latest.number} to go on with it"
            )
        return request
    # Only settings that are meant for the latest task may lengthen it. Those of an earlier one
    # may still stand in task.toml.
    asks_for_more = settings.get("rounds", 0) > latest.settings["rounds"]
    is_meant = (number or 1) == latest.number
    if asks_for_more and is_meant and not _get_differences(latest, {**settings, "rounds": 0}):
        return decide(folder, settings)
    numbers = [number] if number else range(1, latest.number + 1)
    misfits = [_get_differences(folder.for_task(n).read_setup(), settings) for n in numbers]
    if all(misfits):
        raise UserError(
            f"task {numbers[-1]} in the volumes has other settings ({'; '.join(misfits[-1])}); "
            f"set BQFL_TASK={latest.number + 1} to start another on the same chain, or "
            f"BQFL_TASK={latest.number} to add rounds; {_AFRESH}"
        )
    return Request(latest.task)


def _get_differences(setup: Setup, settings: Mapping[str, Any]) -> list[str]:
    """Fewer rounds are no difference, since the task may have been lengthened."""
    rounds = max(settings.get("rounds", 0), setup.settings["rounds"])
    return setup.get_differences({**settings, "rounds": rounds})
