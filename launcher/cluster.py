"""Starts and stops one OS process for each home. It relays nothing between them."""

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Self

from msgspec.structs import replace

from node.home import Home
from node.supervision import Supervision

NODE_COMMAND = (sys.executable, "-P", "-m", "launcher", "node", "--supervised")

_STOP_WAIT_S = 5.0


class Cluster:
    def __init__(self, homes: Iterable[Home], command: Sequence[str] = NODE_COMMAND) -> None:
        self.homes = {home.read_settings().name: home for home in homes}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._command = command
        self._supervision = dict.fromkeys(self.homes, Supervision())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.processes:
            self.send_signal(name, signal.SIGTERM)
            self.send_signal(name, signal.SIGCONT)
        deadline = time.monotonic() + _STOP_WAIT_S
        for name, process in list(self.processes.items()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            self.kill(name)

    def start(self, *names: str) -> None:
        """With no names, starts every node that is not running."""
        for name in names or self.homes:
            if name in self.processes:
                continue
            home = self.homes[name]
            with home.log_path.open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    [*self._command, str(home.path.absolute())],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    bufsize=0,
                    # Its own group keeps Ctrl-C for us, and makes the kernel wake and hang up a
                    # frozen node if we are killed.
                    process_group=0,
                )
            self._supervise(name, self._supervision[name])

    def kill(self, *names: str) -> None:
        for name in names:
            self.send_signal(name, signal.SIGKILL)
        for name in names:
            if process := self.processes.pop(name, None):
                with process:  # closes its pipe, and waits
                    pass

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

    def _supervise(self, name: str, supervision: Supervision) -> None:
        self._supervision[name] = supervision
        if (process := self.processes.get(name)) and process.stdin:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(supervision.to_line())
