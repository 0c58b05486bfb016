"""Keeps a learner loaded for the chain's current task, and loads it again when its files change."""

import functools
import logging
import math
from collections.abc import Callable
from pathlib import Path

from bqfl.ledger.state import Chain
from bqfl.node.core.events import Event, LearnerLacks, LearnerReady
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.core.limits import TICK_S
from bqfl.node.errors import MissingInput, NodeError
from bqfl.node.process.threads import JobThreads
from bqfl.node.storage.home import Home
from bqfl.qnn.errors import LearningError
from bqfl.qnn.user_code import CodeError

log = logging.getLogger(__name__)

LoadLearner = Callable[[Chain], LoadedLearner]


class LearnerLoader:
    """Holds the current learner, and tells the core when it is ready or what it lacks.

    It loads on the training thread, so the news comes after any result of the old learner.
    """

    def __init__(self, home: Home, threads: JobThreads[Event], load: LoadLearner) -> None:
        self._home = home
        self._threads = threads
        self._load_learner = load
        self._loaded: tuple[int, LoadedLearner] | None = None  # with the number of its task
        self._wanted: tuple[int, tuple[int, ...]] = 0, ()  # a task, and the version of its files
        self._due = -math.inf
        self._failure = 0, ""  # with the number of its task

    def get_learner(self, chain: Chain) -> LoadedLearner | None:
        loaded = self._loaded
        return loaded[1] if loaded and loaded[0] == chain.state.task_number else None

    def get_failure(self, chain: Chain) -> str:
        task, failure = self._failure
        return failure if task == chain.state.task_number and not self.get_learner(chain) else ""

    def give_up(self, task: int, error: LearningError) -> Event:
        """For a method that fails. The node goes on voting, so that a quorum is left to replace the
        task. It works again after a restart, or once the task's files change."""
        if self._loaded and self._loaded[0] == task:
            self._loaded = None
        self._failure = task, str(error)
        log.warning("voting on task %d, but not working on it: %s", task, error)
        place = f" ({Path(error.place).name} fails)" if isinstance(error, CodeError) else ""
        return LearnerLacks(task, f"a method that works{place}; its log says more")

    def poll(self, now: float, chain: Chain) -> None:
        task = chain.state.task_number
        # One that is loaded follows its files even after the last round, as there may be more.
        is_idle = chain.is_finished and not self.get_learner(chain)
        if is_idle or (now < self._due and task == self._wanted[0]):
            return
        self._due = now + TICK_S
        wanted = task, self._home.get_task_files(task, chain.state.plan_id).get_version()
        if wanted != self._wanted:
            self._wanted = wanted
            self._threads.submit("train", functools.partial(self._load, chain, wanted))

    def _load(self, chain: Chain, wanted: tuple[int, tuple[int, ...]]) -> Event | None:
        if wanted != self._wanted:
            return None
        task, is_reload = wanted[0], self.get_learner(chain) is not None
        try:
            learner = self._load_learner(chain)
        except (NodeError, LearningError) as error:
            if is_reload:
                log.warning("going on with the files as they were: %s", error)
                return None
            if isinstance(error, CodeError):
                return self.give_up(task, error)
            log.warning("voting on task %d, but not working on it: %s", task, error)
            return LearnerLacks(task, error.what if isinstance(error, MissingInput) else str(error))
        if is_reload:
            log.info("read the files of task %d again", task)
        self._loaded = task, learner
        return LearnerReady(task, learner.releases_max)
