"""From a task to running nodes, as quickly as can be."""

import functools
import gc
import importlib
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bqfl.launcher.errors import UserError
from bqfl.launcher.local import forks
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup import hosts
from bqfl.launcher.setup.continuation import Request, prepare
from bqfl.launcher.setup.disk import check_disk
from bqfl.launcher.setup.folder import RunFolder, with_addresses
from bqfl.launcher.setup.members import get_roles
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.ledger.state import Chain
from bqfl.node.net.addresses import Address
from bqfl.node.status.chains import get_furthest
from bqfl.node.storage.home import find_homes
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine.backend import Device, writing_compiled

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class Launch(NamedTuple):
    """A run whose nodes have been started."""

    folder: RunFolder
    task: TaskSettings
    cluster: Cluster
    start: Chain  # with any change that the nodes are about to make
    began_at: float


@contextmanager
def launch(
    folder: RunFolder,
    request: Request,
    port: int | None = None,
    device: Device = "cpu",
    main: Callable[[], object] | None = None,
) -> Iterator[Launch]:
    """With the command's `main`, nodes start as forks. `forks.py` says when that is safe."""
    began_at, task = time.time(), request.task
    main = main if forks.IS_SAFE and device == "cpu" else None
    with tempfile.TemporaryDirectory(prefix="bqfl-") as compiled, hosts.Reservations() as ports:
        if is_new := not folder.is_set_up:
            addresses = ports.choose(list(get_roles(task)), port)
            http = ports.choose_http() if task.observe else hosts.HTTP
        else:
            _prepare_to_resume(folder, port, ports)

        def set_up() -> Chain:
            if is_new:
                folder.create(task, addresses, http, data=request.data, tell=request.tell)
            check = functools.partial(check_disk, folder.path)
            check(start := prepare(folder, request, check))
            _compile(folder, start, Path(compiled))
            return start

        if main:
            _import_for_nodes(task)
        start = forks.call_in_fork(set_up) if main else set_up()
        options = "--device", device, "--compiled", compiled
        with Cluster(find_homes(folder.path), options=options) as cluster:
            if main:
                cluster.fork_all(main)
            cluster.start()
            yield Launch(folder, task, cluster, start, began_at)


def _prepare_to_resume(folder: RunFolder, port: int | None, ports: hosts.Reservations) -> None:
    """Checks that the homes can start, and moves them if `port` is given."""
    homes = find_homes(folder.path)
    for home in homes:
        if pid := home.get_pid():
            raise UserError(f"{home.path} is already running, as process {pid}; stop it first")
    settings = {home: home.read_settings() for home in homes}
    addresses = {each.name: Address.parse(each.bind) for each in settings.values()}
    if port:
        addresses = hosts.on_loopback(list(addresses), port)
    elif not all(address.is_loopback for address in addresses.values()):
        raise UserError(
            f"{folder.path} is set up for several machines; "
            "start each home with `bqfl node`, or move them all to this one with --port"
        )
    ports.take_all(addresses)
    for home in homes if port else ():
        home.write_settings(with_addresses(settings[home], addresses))


def _import_for_nodes(task: TaskSettings) -> None:
    private = ["qnn.methods.private"] if task.epsilon else []
    for module in ("node.process.main", "node.process.learner", *private):
        importlib.import_module(f"bqfl.{module}")
    gc.freeze()  # or the collector would write to every shared page


def load_classifier(folder: RunFolder, chain: Chain) -> tuple[Classifier, Samples]:
    """And the reference set, of a task that the stores need not know of yet."""
    from bqfl.qnn.classifier import Classifier

    home, spec = get_furthest(find_homes(folder.path)), get_spec(chain.task)
    files = home.get_task_files(chain.state.task_number, chain.state.plan_id)
    reference = files.read_reference(chain.task)
    return Classifier(spec, reference, files.read_code(spec)), reference


def _compile(folder: RunFolder, chain: Chain, compiled: Path) -> None:
    from bqfl.node.process.learner import QnnLearner

    with writing_compiled(compiled):
        QnnLearner(chain.plan, "", *load_classifier(folder, chain)).warm_up()
