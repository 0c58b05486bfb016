"""Starts the node of a home, with the learner that its genesis describes."""

import logging
from contextlib import ExitStack

from node.home import Home
from node.runtime import LoadedLearner, Runtime
from node.supervision import Supervision
from qnn.data.samples import Samples


def run_node(home: Home, is_supervised: bool, wait_for_all: bool) -> None:
    """A supervised node logs only to its file, and stops when its standard input closes."""
    settings, genesis = home.read_settings(), home.read_genesis()
    start_logging(home, to_terminal=not is_supervised)
    reference = home.read_reference(genesis)
    shard = Samples.load(home.shard_path) if settings.role == "worker" else None
    with ExitStack() as resources:
        runtime = Runtime(home, genesis, resources)

        def load_learner() -> LoadedLearner:
            from node.learner import QnnLearner  # JAX takes seconds; votes need not wait for it

            return QnnLearner(genesis, settings.name, shard, reference)

        runtime.supervision = Supervision(wait_for_all)
        if is_supervised:
            runtime.follow_supervisor()
        runtime.run(load_learner)


def start_logging(home: Home, to_terminal: bool) -> None:
    handlers: list[logging.Handler] = [logging.FileHandler(home.log_path, delay=True)]
    if to_terminal:
        handlers.append(logging.StreamHandler())
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=handlers, force=True
    )
    logging.getLogger("node").setLevel(logging.INFO)
    logging.raiseExceptions = False  # on a full disk, the store's message is the one to show
