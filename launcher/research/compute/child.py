"""The process in which trials run, one after another. `children.py` starts it."""

import contextlib
import os
import shutil
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from bqfl.launcher.errors import ERRORS
from bqfl.launcher.research.compute.code import Code
from bqfl.launcher.research.compute.jobs import Answer, Failure, Job, Refusal, Session
from bqfl.launcher.research.compute.parcels import NAMED_DATA, unpack_in_memory
from bqfl.qnn.engine.backend import use_device, writing_compiled
from bqfl.qnn.methods.catalogue import load_once

_IDLE_S_MAX = 60  # after which the client may be dead, so we free our memory


def serve(connection: Connection, folder: Path) -> None:
    """`folder` is ours alone. The parent unpacks a job's parcels in it, and then sends the job."""
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    os.chdir(folder)
    os.environ["BQFL_DATA_DIR"] = str(folder / NAMED_DATA)
    with contextlib.suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_S_MAX):
            session, job = connection.recv()
            connection.send(_answer(session, job, folder))
    _end(folder)


def _end_with_parent(folder: Path) -> None:
    """Our input is a pipe that closes however the parent dies."""
    os.read(sys.stdin.fileno(), 1)
    _end(folder)


def _end(folder: Path) -> None:
    """At once, since an orderly exit would crash a thread that is in JAX."""
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _answer(session: Session, job: Job, folder: Path) -> Answer:
    if refusal := _find_refusal(session):
        return refusal
    answer: Answer
    try:
        with writing_compiled(folder / "compiled"):  # most runs share their programs
            answer = _carry_out(session, job, folder)
    except ERRORS as error:
        answer = Failure(str(error))
    except (Exception, SystemExit) as error:
        answer = Failure(_describe(error))
    sys.stdout.flush()  # what the user's code printed
    return _find_refusal(session) or answer  # a module may have been edited, and then imported


def _find_refusal(session: Session) -> Refusal | None:
    if difference := session.code.compare(Code.read()):
        return Refusal(
            f"has other code than this sweep began with ({difference}); "
            "install the same everywhere, and run again"
        )
    try:
        use_device(session.device)
    except ERRORS as error:
        return Refusal(f"cannot use the {session.device}: {error}")
    return None


def _carry_out(session: Session, job: Job, folder: Path) -> bytes:
    from bqfl.launcher.research import trials  # imports JAX, so the device is chosen first

    load_once.cache_clear()  # or a global in the user's file would pass from run to run
    trial = trials.Trial("", "", job.settings, bool(job.homes), job.absent, job.checkpoints)
    trial = trial._replace(data=unpack_in_memory(job.settings["data"], folder))
    if job.is_check:
        trials.check_setup(trial)
        return b""
    if job.homes:
        return msgspec.json.encode(trials.run_real(trial, job.homes, session.device))
    return msgspec.json.encode(trials.run_simulated(trial)[1])


def _describe(error: BaseException) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.filename}, line {place.lineno}: {error}"


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Path(sys.argv[2]))
