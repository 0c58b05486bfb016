"""Starts and stops one OS process for each home. It relays nothing between them."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from msgspec.structs import replace
from setproctitle import setproctitle

from bqfl.launcher.local.forks import Fork
from bqfl.node.process.supervision import Supervision
from bqfl.node.storage.home import Home

_ARGUMENTS = "node", "--supervised"
NODE_COMMAND = (sys.executable, "-P", "-m", "bqfl", *_ARGUMENTS)

_STOP_WAIT_S = 5.0


class Cluster:
    """The processes of a folder's nodes. Leaving its `with` block stops them all."""

    def __init__(
        self,
        homes: Iterable[Home],
        command: Sequence[str] = NODE_COMMAND,
        options: Sequence[str] = (),
    ) -> None:
        self.homes = {home.read_settings().name: home for home in homes}
        self.processes: dict[str, subprocess.Popen[bytes] | Fork] = {}
        self._command = command
        self._options = options
        self._supervision = dict.fromkeys(self.homes, Supervision())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for name in self.processes:
                self.send_signal(name, signal.SIGTERM)
                self.send_signal(name, signal.SIGCONT)
            deadline = time.monotonic() + _STOP_WAIT_S
            for process in self.processes.values():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:  # even on a second Ctrl-C, since a notebook's process lives on
            self.kill(*self.processes)

    def start(self, *names: str) -> None:
        """With no names, starts every node that is not running."""
        for name in names or self.homes:
            if name not in self.processes:
                self.processes[name] = self._spawn(self.homes[name])
                self._supervise(name, self._supervision[name])

    def fork_all(self, main: Callable[[], object]) -> None:
        """Starts every node as a copy of this process, in which `main` reads `sys.argv`."""
        for name, home in self.homes.items():
            pipes = [process.stdin for process in self.processes.values() if process.stdin]
            self.processes[name] = Fork(functools.partial(self._become, home, main), pipes)
            self._supervise(name, self._supervision[name])

    def kill(self, *names: str) -> None:
        for name in names:
            self.send_signal(name, signal.SIGKILL)
        for name in names:
            if process := self.processes.pop(name, None):
                assert process.stdin
                process.stdin.close()
                process.wait()

    def send_signal(self, name: str, number: int) -> None:
        if name in self.processes:
            self.processes[name].send_signal(number)

    def reap(self) -> dict[str, int]:
        """The exit codes of the nodes that ended, unasked, since the last call."""
        codes = {name: process.poll() for name, process in self.processes.items()}
        ended = {name: code for name, code in codes.items() if code is not None}
        self.kill(*ended)
        return ended

    def partition(self, sides: Iterable[Iterable[str]]) -> None:
        """Cuts each side off from all other nodes. With no sides, heals the network."""
        groups = [set(side) for side in sides]
        for name, supervision in self._supervision.items():
            apart = (n for n in self.homes if any((n in g) != (name in g) for g in groups))
            self._supervise(name, replace(supervision, cut_off=frozenset(apart)))

    def stop_waiting_for_all(self) -> None:
        for name, supervision in self._supervision.items():
            if supervision.wait_for_all:
                self._supervise(name, replace(supervision, wait_for_all=False))

    def _spawn(self, home: Home) -> subprocess.Popen[bytes]:
        with home.log_path.open("ab") as log:
            return subprocess.Popen(
                [*self._command, str(home.path.absolute()), *self._options],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                # Its own group keeps Ctrl-C for us, and makes the kernel wake and hang up a
                # frozen node if we are killed.
                process_group=0,
            )

    def _become(self, home: Home, main: Callable[[], object]) -> None:
        os.setpgid(0, 0)
        with home.log_path.open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        setproctitle(f"bqfl node {home.path.absolute()}")
        sys.argv = ["bqfl", *_ARGUMENTS, str(home.path.absolute()), *self._options]
        main()

    def _supervise(self, name: str, supervision: Supervision) -> None:
        self._supervision[name] = supervision
        if (process := self.processes.get(name)) and process.stdin:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(supervision.to_line())
