"""Keeps the latest model, and a thinned history of its task, as the observer's store grows."""

import logging
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.state import Chain
from bqfl.node.errors import MissingInput, NodeError
from bqfl.node.observer.curve import Curve
from bqfl.node.observer.model import Model
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.explorer import summarise_block
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import BlockNotKept
from bqfl.qnn.arrays import Floats
from bqfl.qnn.errors import LearningError

log = logging.getLogger(__name__)

_POLL_S = 0.1


class Tip(NamedTuple):
    """The head and all that goes with it, so that a request never mixes two tasks."""

    chain: Chain
    parameters: Floats
    block: dict[str, Any] | None
    model: Model | None
    lacks: str  # what it would need to load the model
    curve: Curve


class ChainFollower:
    """Follows the chain's current task. `run` is its own thread, and the others only read `tip`."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.stopping = threading.Event()
        self._loaded_for: object = None  # a task's files, and their version
        self._loaded: tuple[Model | None, str, Curve]
        with StoredChain(home) as stored:
            self.tip = self._read_tip(stored)

    def run(self) -> None:
        with StoredChain(self.home) as stored:
            while not self.stopping.wait(_POLL_S):
                is_stale = self._get_files_version(self.tip.chain) != self._loaded_for
                with suppress(BlockNotKept):  # pruned as we read it, so the chain has moved on
                    if is_stale or stored.store.height > self.tip.chain.state.height:
                        self.tip = self._read_tip(stored)
                    self.tip.curve.extend(stored, self.tip.chain)

    def _get_files_version(self, chain: Chain) -> object:
        files = self.home.get_task_files(chain.state.task_number, chain.state.plan_id)
        return files, files.get_version(), files.test_path.exists()

    def _read_tip(self, stored: StoredChain) -> Tip:
        with stored.store.at_one_moment():
            chain = stored.get_tip()
            block = summarise_block(stored, chain.state.height) if chain.state.height else None
        if (version := self._get_files_version(chain)) != self._loaded_for:
            model, lacks = self._load_model(chain)
            self._loaded_for, self._loaded = version, (model, lacks, Curve(model))
        parameters = unpack_vector(chain.state.parameters)
        if model := self._loaded[0]:
            model.warm_up(parameters)
        return Tip(chain, parameters, block, *self._loaded)

    def _load_model(self, chain: Chain) -> tuple[Model | None, str]:
        try:
            with StoredChain(self.home, chain.genesis, chain.state.task_number) as stored:
                return Model(stored), ""
        except (NodeError, LearningError) as error:
            log.warning("showing task %d without its model: %s", chain.state.task_number, error)
            return None, error.what if isinstance(error, MissingInput) else "sound files for it"
