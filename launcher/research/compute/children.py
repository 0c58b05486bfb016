"""Hands jobs to child processes. This is the function that Dask's workers call.

A worker is thus only a thread that waits. Its own JAX, folder and imported modules play no part,
a run that crashes takes nothing with it, and a run can be stopped at any moment. Children are
started by command, so unlike those of `multiprocessing` they never import the user's script.
"""

import multiprocessing
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from bqfl.launcher.research.compute.jobs import Answer, Failure, Job, Session
from bqfl.launcher.research.compute.parcels import unpack

_COMMAND = (sys.executable, "-P", "-m", "bqfl.launcher.research.compute.child")
_JOBS_MAX = 20  # of one child, since compiled programs pile up in a process
_ATTEMPTS_MAX = 2  # a child may have ended while idle, or been killed


class _Child:
    """One process that runs `child.py`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.is_busy = False
        self.job_count = 0
        self._folder = tempfile.TemporaryDirectory(prefix="bqfl-")
        self._unpacked: set[str] = set()
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [*_COMMAND, str(theirs.fileno()), self._folder.name],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,  # keeps Ctrl-C for the client
            )

    def ask(self, job: Job, parcels: Sequence[bytes]) -> Answer | None:
        """None if the process ended instead."""
        self.job_count += 1
        for name, parcel in zip(job.parcels, parcels, strict=True):
            if name not in self._unpacked:
                unpack(parcel, Path(self._folder.name))
                self._unpacked.add(name)
        try:
            self._connection.send((self.session, job))
            answer: Answer = self._connection.recv()
        except EOFError, ConnectionError:
            self.process.wait()
            return None
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._connection.close()
        self._folder.cleanup()


class _Children:
    """Those of this process. They are used again, since importing JAX takes seconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[_Child] = []
        self._stopped: set[str] = set()  # sessions

    def take(self, session: Session) -> _Child | None:
        with self._lock:
            if session.name in self._stopped:
                return None
            self._close_spent()
            child = next((c for c in self._all if c.session == session and not c.is_busy), None)
            if not child:
                self._all.append(child := _Child(session))
            child.is_busy = True
            return child

    def give_back(self, child: _Child) -> None:
        with self._lock:
            child.is_busy = False
            self._close_spent()

    def stop(self, session: Session) -> None:
        with self._lock:
            self._stopped.add(session.name)
            for child in self._all:
                if child.session == session:
                    child.process.kill()
                    child.process.wait()
            self._close_spent()

    def _close_spent(self) -> None:
        for child in [child for child in self._all if not child.is_busy]:
            if child.job_count >= _JOBS_MAX or child.process.poll() is not None:
                self._all.remove(child)
                child.close()


_children = _Children()


def do_job(session: Session, job: Job, *parcels: bytes) -> Answer:
    cause = "the sweep was stopped"
    for _ in range(_ATTEMPTS_MAX):
        if not (child := _children.take(session)):
            break
        try:
            if (answer := child.ask(job, parcels)) is not None:
                return answer
        finally:
            _children.give_back(child)
        cause = _describe_end(child.process.returncode)
    return Failure(cause)


def stop_jobs(session: Session) -> None:
    """Ends the session's children, busy or idle. Dask itself cannot stop a task that runs."""
    _children.stop(session)


def _describe_end(code: int) -> str:
    if code >= 0:
        return f"its process ended with code {code}"
    hint = ", perhaps for lack of memory; lower --jobs" if code == -signal.SIGKILL else ""
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
