"""Copies of the launcher, which share its imports: ten imports of JAX cost seconds and a gigabyte.

JAX's threads and SQLite's locks do not survive a fork. So the launcher forks only while it has
computed nothing and has no store open, and its own set-up runs in a fork too.
"""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from subprocess import TimeoutExpired
from typing import IO, NoReturn

from bqfl.launcher.errors import ERRORS, UserError

IS_SAFE = sys.platform == "linux"  # the libraries of macOS may crash in a fork

_REAP_EVERY_S = 0.01
_OUT_OF_MEMORY = "setting up was cut short, perhaps for lack of memory; start again"


class Fork:
    """Handled like a `subprocess.Popen`. Its standard input closes when the launcher dies."""

    def __init__(self, work: Callable[[], object], others: Iterable[IO[bytes]] = ()) -> None:
        """`others` are the launcher's pipes to other children, which this one must close."""
        self.returncode: int | None = None
        reader, writer = os.pipe()
        self.stdin = os.fdopen(writer, "wb", buffering=0)
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            for pipe in (self.stdin, *others):
                pipe.close()
            sys.stdin = os.fdopen(reader)
            _do_and_exit(work)
        os.close(reader)

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        began = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() > began + timeout:
                raise TimeoutExpired("a fork", timeout)
            time.sleep(_REAP_EVERY_S)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def call_in_fork[Result](function: Callable[[], Result]) -> Result:
    """Whatever `function` loads, keys and shards included, stays out of later forks."""
    reader, writer = os.pipe()

    def reply() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher hears it too, and ends us
        threading.Thread(target=lambda: (sys.stdin.read(), os._exit(1)), daemon=True).start()
        outcome: Result | Exception
        try:
            outcome = function()
        except (*ERRORS, OSError) as error:
            outcome = error
        except MemoryError:
            outcome = UserError(_OUT_OF_MEMORY)
        except Exception:  # a bug of ours, whose traceback would not survive pickling
            outcome = RuntimeError(f"setting up failed:\n{traceback.format_exc()}")
        sys.stdout.flush()
        with os.fdopen(writer, "wb") as pipe:
            pickle.dump(outcome, pipe)

    child = Fork(reply)
    os.close(writer)
    with child.stdin, os.fdopen(reader, "rb") as pipe:
        try:
            content = pipe.read()
        finally:
            child.send_signal(signal.SIGKILL)
            code = child.wait()
    if not content:
        raise UserError(_describe_ending(code))
    outcome: Result | Exception = pickle.loads(content)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _describe_ending(code: int) -> str:
    if code == -signal.SIGKILL:  # which is what the kernel sends when memory runs out
        return _OUT_OF_MEMORY
    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    return f"setting up was cut short ({cause}); start again"


def _do_and_exit(work: Callable[[], object]) -> NoReturn:
    """Never returns into the launcher's code."""
    code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work()
        code = 0
    except SystemExit as ending:
        code = int(ending.code or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
