"""Tells people what a running node is doing, in its log and its status.json."""

import logging
import math
import os
import time
from collections import Counter

import msgspec
from msgspec.structs import replace

from bqfl.ledger.codec import Name
from bqfl.ledger.records import Commit, Header
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.core.machine import Core
from bqfl.node.core.waiting import TOO_MANY_MUTED
from bqfl.node.core.wire import Waiting
from bqfl.node.net.transport import Transport
from bqfl.node.status.rebuilding import describe_ways_out
from bqfl.node.status.report import (
    NOT_PRUNING,
    describe,
    describe_change,
    describe_wait,
    read_last_report,
)
from bqfl.node.storage.files import write_whole
from bqfl.node.storage.home import Home

log = logging.getLogger(__name__)

_WRITE_EVERY_S = 0.25
_LOG_BLOCK_EVERY_S = 2.0
_LOG_WAIT_AFTER_S = 2.0

_LINK_HINTS = {
    "no address": "add it under [peers] in node.toml",
    "name not found": "still trying",
    "key refused": "it does not count us as a member",
    "wrong key": "another program, or a node of another chain, has that address",
    "another genesis": "compare fingerprints with `bqfl chain HOME 0`",
    "another protocol version": "run the same release on both",
    "silent": "connected, but we hear nothing: it is frozen, or cannot reach us",
}


class Reporter:
    """Watches one node's core and links, logs what changes, and writes its `Report`."""

    def __init__(self, home: Home, core: Core, transport: Transport) -> None:
        self._home = home
        self._role = home.read_settings().role
        self._keep_blocks = core.context.archive.keep_blocks
        self._core = core
        self._transport = transport
        self._write_at = self._log_block_at = -math.inf
        last = read_last_report(home)
        self._epsilon = last.epsilon_spent if last else None
        self._epsilon_key: object = None
        self._links: dict[Name, str] = {}
        self._waiting, self._waiting_since = Waiting(), math.inf
        self._was_muted = core.store_guard.muted_through != 0
        if self._keep_blocks and core.chain.state.rules == 1:
            log.warning("%s", NOT_PRUNING)

    def on_commit(self, now: float, commit: Commit) -> None:
        chain = self._core.chain
        if chain.is_finished:
            self._write_at = now
        elif now < self._log_block_at:
            return
        self._log_block_at = now + _LOG_BLOCK_EVERY_S
        standings = Counter(o.standing for o in read(commit.block.header, Header).outcomes)
        log.info(
            "block %d by %s: round %d of %d, %s",
            chain.state.height,
            commit.block.header.signer,
            chain.state.round,
            chain.task.rounds,
            ", ".join(f"{count} {name}" for name, count in standings.items()) or "no updates",
        )

    def on_change(self, before: Chain) -> None:
        chain, self._write_at = self._core.chain, -math.inf
        if before.admitted.keys() != chain.admitted.keys() or any(
            member.signing_key != before.admitted[name].signing_key
            for name, member in chain.admitted.items()
        ):
            log.info("members are now %s (quorum %d)", ", ".join(chain.members), chain.quorum)
        if before.state.rules != chain.state.rules:
            log.info("the chain now follows version %d of the rules", chain.state.rules)
        if before.state.task_number != chain.state.task_number or before.task != chain.task:
            log.info("task %d has %d rounds", chain.state.task_number, chain.task.rounds)

    def update(self, now: float, learner: LoadedLearner | None, failure: str) -> None:
        if now < self._write_at:
            return
        self._write_at = now + _WRITE_EVERY_S
        core, waiting = self._core, self._core.explain_wait()
        self._note_wait(now, waiting)
        self._note_links()
        self._note_muting()
        report = replace(
            describe(
                core.context.me, self._role, core.chain.state, core.store_guard.muted_through != 0
            ),
            running=True,
            pid=os.getpid(),
            finished=core.chain.is_finished,
            first_height=core.context.archive.first_height,
            keep_blocks=self._keep_blocks,
            lacks=core.gate.lacks,
            failure=failure,
            peers_lack=self._get_lacks(),
            forks=core.peers.forks,
            waiting_for=waiting.names,
            waiting_reason=waiting.reason,
            links=self._links,
            late_updates=core.worker.late_updates,
            epsilon_spent=self._get_epsilon(learner),
            has_spent_budget=not core.worker.can_train,
            dropped=dict(core.context.dropped + self._transport.dropped),
            sent_bytes=self._transport.sent_bytes,
            approvals={
                describe_change(change): tuple(approval.signer for approval in approvals)
                for change, approvals in core.pool.get_backers().items()
            },
            written_at=time.time(),
        )
        write_whole(self._home.report_path, msgspec.json.encode(report), is_durable=False)

    def _get_lacks(self) -> dict[Name, str]:
        """These are the peers' own words, so they must not steer a terminal."""
        lacks = {name: self._core.peers.get_lack(name) for name in self._links}
        return {
            name: "".join(filter(str.isprintable, lack)) for name, lack in lacks.items() if lack
        }

    def _get_epsilon(self, learner: LoadedLearner | None) -> float | None:
        """Remembered, as it is slow to work out. It outlasts the learner of a finished task."""
        key = learner, self._core.worker.releases
        if learner and self._role == "worker" and key != self._epsilon_key:
            self._epsilon_key, self._epsilon = key, learner.get_epsilon(key[1])
        return self._epsilon

    def _note_wait(self, now: float, waiting: Waiting) -> None:
        """A wait is logged once it has lasted, or at once if only the operator can end it."""
        line = describe_wait(waiting.reason, waiting.names)
        if waiting.reason == TOO_MANY_MUTED:
            if self._waiting.reason != TOO_MANY_MUTED:
                log.warning("%s\n%s", line, describe_ways_out([self._home]))
            self._waiting = waiting
        elif waiting != self._waiting:
            self._waiting, self._waiting_since = waiting, now
        elif waiting.reason and now > self._waiting_since + _LOG_WAIT_AFTER_S:
            self._waiting_since = math.inf
            log.info("%s", line)

    def _note_muting(self) -> None:
        is_muted = self._core.store_guard.muted_through != 0
        if self._was_muted and not is_muted:
            log.info(
                "no longer muted: the chain has passed every height that we may have signed at"
            )
        self._was_muted = is_muted

    def _note_links(self) -> None:
        links = {name: self._describe_link(name) for name in self._transport.links}
        for name, state in links.items():
            # While nodes start, a link that is not up yet is no news.
            is_news = self._core.gate.is_open or not state.startswith(("up", "unreach", "silent"))
            if state != self._links.get(name) and is_news:
                log.info("link to %s: %s", name, state)
        self._links = links

    def _describe_link(self, name: Name) -> str:
        link = self._transport.links[name]
        state = (
            self._transport.mismatches.get(name, link.state) if link.state == "up" else link.state
        )
        if state == "up":
            if self._core.peers.is_present(name) or name not in self._core.chain.members:
                return state
            state = "silent"
        address, hint = link.configured or link.advertised, _LINK_HINTS.get(state)
        is_far = any(
            (a := k.configured) and not a.is_loopback for k in self._transport.links.values()
        )
        if address and address.is_loopback and is_far:
            hint = f"{address.host} means this machine; if {name} runs on another, use its address"
        return state + (f" at {address}" if address else "") + (f" ({hint})" if hint else "")
