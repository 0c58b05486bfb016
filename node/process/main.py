"""Starts the node of a home, with a learner for each task on its chain."""

import logging
import os
import shutil
from contextlib import ExitStack, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from bqfl.ledger.state import Chain
from bqfl.node.attacks.kinds import Hostility
from bqfl.node.core.jobs import LoadedLearner
from bqfl.node.errors import MissingInput
from bqfl.node.observer.server import serve
from bqfl.node.process.assembly import Assembly
from bqfl.node.process.budget import get_starts, read_budgets
from bqfl.node.process.runtime import Runtime
from bqfl.node.process.supervision import Supervision
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine.backend import read_compiled
from bqfl.qnn.spec import Spec
from bqfl.qnn.user_code import Code

_LOG_BYTES_MAX = 256 << 10


def run_node(home: Home, is_supervised: bool, wait_for_all: bool, compiled: Path | None) -> None:
    """A supervised node logs only to its file, and stops when its standard input closes."""
    settings, genesis = home.read_settings(), home.read_genesis()
    start_logging(home, to_terminal=not is_supervised)
    assembly = Assembly(
        settings.name, Hostility.parse(settings.attack) if settings.attack else None, home.path
    )

    def read_inputs(chain: Chain) -> tuple[Spec, Samples, Code, Samples | None]:
        files = home.get_task_files(chain.state.task_number, chain.state.plan_id)
        spec, reference = get_spec(chain.task), files.read_reference(chain.task)
        code = files.read_code(spec)
        return spec, reference, code, files.read_shard() if settings.role == "worker" else None

    def load_learner(chain: Chain) -> LoadedLearner:
        spec, reference, code, shard = read_inputs(chain)
        from bqfl.qnn.classifier import Classifier  # JAX takes seconds; votes need not wait for it

        if compiled:
            read_compiled(compiled)
        classifier = Classifier(spec, reference, code)
        budgets = read_budgets(home, genesis, get_starts(chain.state)) if shard else None
        use = budgets[-1].plan_use(shard) if budgets and shard else None
        learner = assembly.make_learner(chain.plan, classifier, shard, reference, use)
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
    """The log grows without limit unless the operator has asked for a bounded home."""
    size_max = _LOG_BYTES_MAX if home.read_settings().keep_blocks else 0
    file = RotatingFileHandler(home.log_path, maxBytes=size_max, backupCount=1, delay=True)
    file.rotator = _copy_and_empty
    handlers: list[logging.Handler] = [file]
    if to_terminal:
        handlers.append(logging.StreamHandler())
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=handlers, force=True
    )
    logging.getLogger("bqfl.node").setLevel(logging.INFO)
    logging.raiseExceptions = False  # on a full disk, the store's message is the one to show


def _copy_and_empty(log: str, backup: str) -> None:
    """The file keeps its name, since a supervised node's last words go there too."""
    shutil.copyfile(log, backup)
    os.truncate(log, 0)
