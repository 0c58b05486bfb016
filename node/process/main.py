"""Starts the node of a home, with the learner that its genesis describes."""

import logging
from contextlib import ExitStack
from pathlib import Path

from bqfl.node.attacks.kinds import Attack
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.observer.server import serve
from bqfl.node.process.assembly import assemble, get_limits, get_spec
from bqfl.node.process.runtime import Runtime
from bqfl.node.process.supervision import Supervision
from bqfl.node.storage.home import Home
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine.backend import read_compiled


def run_node(home: Home, is_supervised: bool, wait_for_all: bool, compiled: Path | None) -> None:
    """A supervised node logs only to its file, and stops when its standard input closes."""
    settings, genesis = home.read_settings(), home.read_genesis()
    start_logging(home, to_terminal=not is_supervised)
    spec, reference = get_spec(genesis), home.read_reference(genesis)
    code = home.read_circuit(spec)
    shard = Samples.load(home.shard_path) if settings.role == "worker" else None
    attack = Attack.parse(settings.attack) if settings.attack else None
    assembly = assemble(genesis, settings.name, shard, reference, attack)

    def load_learner() -> LoadedLearner:
        from bqfl.qnn.classifier import Classifier  # JAX takes seconds; votes need not wait for it

        if compiled:
            read_compiled(compiled)
        learner = assembly.load_learner(Classifier(spec, reference, code))
        learner.warm_up()
        return learner

    with ExitStack() as resources:
        limits = get_limits(genesis, settings.patience_seconds)
        runtime = Runtime(home, genesis, limits, resources, assembly.make_core)
        runtime.supervision = Supervision(wait_for_all)
        if is_supervised:
            runtime.follow_supervisor()
        if settings.role == "observer":
            serve(home, runtime.run_in_background)
        runtime.run(None if settings.role == "observer" else load_learner)


def start_logging(home: Home, to_terminal: bool) -> None:
    handlers: list[logging.Handler] = [logging.FileHandler(home.log_path, delay=True)]
    if to_terminal:
        handlers.append(logging.StreamHandler())
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=handlers, force=True
    )
    logging.getLogger("bqfl.node").setLevel(logging.INFO)
    logging.raiseExceptions = False  # on a full disk, the store's message is the one to show
