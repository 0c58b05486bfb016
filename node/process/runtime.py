"""The process around the core: it feeds in events, and carries out effects in order."""

import functools
import gc
import logging
import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Commit
from bqfl.ledger.signing import Signer
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Effects, Event, Writes
from bqfl.node.core.jobs import Job, LoadedLearner, TrainJob, run_job
from bqfl.node.core.machine import Core
from bqfl.node.core.wire import Blocks
from bqfl.node.net.addresses import Address
from bqfl.node.net.transport import Transport
from bqfl.node.process.loading import LearnerLoader, LoadLearner
from bqfl.node.process.requests import RequestReader
from bqfl.node.process.stopwatch import Stopwatch
from bqfl.node.process.supervision import Supervision, read_supervision
from bqfl.node.process.threads import JobThreads
from bqfl.node.status.report import count_lost_blocks, describe_loss, read_last_report
from bqfl.node.status.reporter import Reporter
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store
from bqfl.qnn.errors import LearningError

log = logging.getLogger(__name__)

_IDLE_AFTER_S = 1.0


class Runtime:
    """One node's loop: poll the sockets, step the core, store, send, and hand out jobs."""

    def __init__(
        self,
        home: Home,
        genesis: Genesis,
        resources: ExitStack,
        make_core: Callable[..., Core] = Core,
    ) -> None:
        """Takes the home's lock, store and port, which `resources` gives back."""
        settings, identity = home.read_settings(), home.read_identity()
        resources.enter_context(home.lock())
        self.supervision = Supervision()
        store = Store(home.store_path, is_writer=True, keep_blocks=settings.keep_blocks or None)
        self._home, self._store = home, resources.enter_context(store)
        signer = Signer(settings.name, identity, genesis.hash)
        if lost := count_lost_blocks(read_last_report(home), self._store):
            log.warning("this home has gone back in time: %s", describe_loss(lost))
            self._store.write(Writes(has_forgotten=True))
        saved = self._store.load(genesis)
        self._store.check(saved)
        self._core = make_core(
            genesis, signer, saved, self._store, settings.patience_seconds, time.monotonic()
        )
        bind, message_bytes_max = Address.parse(settings.bind), self._core.context.message_bytes_max
        self._transport = resources.enter_context(
            Transport(identity, bind, genesis.hash, message_bytes_max)
        )
        self._reporter = Reporter(home, self._core, self._transport)
        self._threads: JobThreads[Event] = JobThreads()
        self._loader: LearnerLoader | None = None
        self._stopwatch = Stopwatch()
        self._checkpoint_at = math.inf
        self._is_stopping = False
        self._logged_end: tuple[int, int] | None = None  # task and round
        self._requests = RequestReader(home, self._transport)
        log.info(
            "listening on %s at height %d of chain %s",
            settings.bind,
            self._core.chain.state.height,
            genesis.hash.hex()[:16],
        )

    @property
    def chain(self) -> Chain:
        return self._core.chain

    def stop(self, *_: object) -> None:
        self._is_stopping = True

    def run_in_background(self, thread: str, work: Callable[[], None]) -> None:
        """If it fails, the node stops."""
        self._threads.submit(thread, work)

    def follow_supervisor(self) -> None:
        def follow() -> None:
            for supervision in read_supervision():
                self.supervision = supervision
            self.stop()

        threading.Thread(target=follow, daemon=True).start()

    def run(self, load_learner: LoadLearner | None) -> None:
        """Serves until stopped, even after the last round: others may still need its blocks."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self.stop)

        if load_learner:
            self._loader = LearnerLoader(self._home, self._threads, load_learner)
        gc.freeze()  # what start-up made stays for good, so the collector need not visit it
        events: list[Event] = []
        while not self._is_stopping:
            before, now = self._core.chain, time.monotonic()
            events += self._requests.poll(now, self._core.context, self.supervision.wait_for_all)
            effects = self._core.step(now, events)
            if effects.has_mined:
                self._stopwatch.add("mine", time.monotonic() - now)
            self._transport.cut_off = self.supervision.cut_off
            self._carry_out(effects)
            if self._loader:
                self._loader.poll(now, self.chain)
            self._checkpoint_if_idle(now, bool(effects.writes))
            self._tell_people(before, effects.writes.commits, effects.warnings)
            events = self._transport.poll(effects.wake_at, self._threads.wakeup.fileno())
            events += self._threads.collect()
        self._store.checkpoint()  # closing does so only if no other program has the store open
        log.info("stopped at height %d", self._core.chain.state.height)

    def _get_learner(self) -> LoadedLearner | None:
        return self._loader.get_learner(self.chain) if self._loader else None

    def _carry_out(self, effects: Effects) -> None:
        if effects.writes:
            self._store.write(
                effects.writes, self._stopwatch.get_timings(effects, self._transport.sent_bytes)
            )
        if effects.writes.changes:
            self._home.write_changes(effects.writes.changes)
        self._transport.raise_limit(self._core.context.message_bytes_max)
        for peers, message in effects.sends:
            self._transport.send(peers, message)
        for peer, after in effects.block_requests:
            if commits := self._store.get_batch(after):
                self._transport.send([peer], Blocks(commits))
        learner, task = self._get_learner(), self.chain.state.task_number
        if learner is None:  # any jobs are of a task that has just ended
            return
        for job in effects.jobs:
            # Scoring has its own thread, so a worker that trains slowly can still validate.
            thread = "train" if isinstance(job, TrainJob) else "score"
            self._threads.submit(thread, functools.partial(self._run, thread, task, learner, job))

    def _checkpoint_if_idle(self, now: float, has_written: bool) -> None:
        """So that on a slow or stalled chain, the store's main file has our votes as well."""
        if has_written:
            self._checkpoint_at = now + _IDLE_AFTER_S
        elif now >= self._checkpoint_at:
            self._checkpoint_at = math.inf
            self._store.checkpoint()

    def _run(self, thread: str, task: int, learner: LoadedLearner, job: Job) -> Event | None:
        assert self._loader
        if not isinstance(job, TrainJob) and job.update.height < self._core.chain.next_height:
            return None
        try:
            with self._stopwatch.measure(thread):
                return run_job(learner, job)
        except LearningError as error:
            return self._loader.give_up(task, error)

    def _tell_people(self, before: Chain, commits: list[Commit], warnings: list[str]) -> None:
        now, chain = time.monotonic(), self._core.chain
        for warning in warnings:
            log.warning("%s", warning)
        if commits:
            self._reporter.on_commit(now, commits[-1])
        if before.state.epoch != chain.state.epoch:
            self._reporter.on_change(before)
        learner, end = self._get_learner(), (chain.state.task_number, chain.state.round)
        self._reporter.update(now, learner, self._loader.get_failure(chain) if self._loader else "")
        if chain.is_finished and self._loader and self._logged_end != end:
            self._logged_end = end
            self._threads.submit("train", functools.partial(self._log_the_end, chain))

    def _log_the_end(self, chain: Chain) -> None:
        learner = self._loader.get_learner(chain) if self._loader else None
        log.info(
            "finished %d rounds: model %s%s; serving peers until stopped",
            chain.state.round,
            chain.model_hash.hex()[:16],
            f", {learner.appraise(chain.state.parameters)}" if learner else "",
        )
