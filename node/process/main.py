"""Starts the node of a home, with a learner for each task on its chain."""

import logging
from contextlib import ExitStack, suppress
from pathlib import Path

from bqfl.ledger.state import Chain
from bqfl.node.attacks.kinds import Attack
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.errors import MissingInput
from bqfl.node.observer.server import serve
from bqfl.node.process.assembly import Assembly
from bqfl.node.process.runtime import Runtime
from bqfl.node.process.supervision import Supervision
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine.backend import read_compiled
from bqfl.qnn.spec import Spec


def run_node(home: Home, is_supervised: bool, wait_for_all: bool, compiled: Path | None) -> None:
    """A supervised node logs only to its file, and stops when its standard input closes."""
    settings, genesis = home.read_settings(), home.read_genesis()
    start_logging(home, to_terminal=not is_supervised)
    assembly = Assembly(settings.name, Attack.parse(settings.attack) if settings.attack else None)

    def read_inputs(chain: Chain) -> tuple[Spec, Samples, bytes | None, Samples | None]:
        files = home.get_task_files(chain.state.task_number, chain.state.plan_id)
        spec, reference = get_spec(chain.task), files.read_reference(chain.task)
        code = files.read_circuit(spec)
        return spec, reference, code, files.read_shard() if settings.role == "worker" else None

    def load_learner(chain: Chain) -> LoadedLearner:
        spec, reference, code, shard = read_inputs(chain)
        from bqfl.qnn.classifier import Classifier  # JAX takes seconds; votes need not wait for it

        if compiled:
            read_compiled(compiled)
        classifier = Classifier(spec, reference, code)
        learner = assembly.make_learner(chain.plan, classifier, shard, reference)
        learner.warm_up()
        return learner

    with ExitStack() as resources:
        runtime = Runtime(home, genesis, resources, assembly.make_core)
        with suppress(MissingInput):  # a damaged file stops a node that is only just starting
            read_inputs(runtime.chain)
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
