"""Spreads jobs over a Dask cluster: this machine's cores, or the workers of any scheduler."""

import asyncio
import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT
from distributed.comm.core import CommClosedError

from bqfl.launcher.errors import UserError
from bqfl.launcher.research.compute.children import do_job, stop_jobs
from bqfl.launcher.research.compute.code import Code
from bqfl.launcher.research.compute.jobs import Answer, Failure, Job, Refusal, Session

Parcels = Mapping[str, bytes]

_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "1 TB",  # parcels are meant to be in it
    "distributed.worker.profile.enabled": False,  # it would sample threads that only wait
}
_DASK_LOGS = ("distributed", "distributed.client")  # they would repeat our errors, with tracebacks
_INSTALL = "install there the BQFL that you have here, and start it again"


class Cluster:
    """A session's connection to a scheduler."""

    def __init__(self, client: distributed.Client, session: Session, jobs: int | None) -> None:
        self._client = client
        self._session = session
        self._jobs = jobs
        self._parcels: dict[str, distributed.Future[bytes]] = {}

    def check_code(self, say: Callable[[str], None]) -> None:
        """Refuses a worker with other code. One that joins later refuses its first job itself."""
        try:
            self._client.run_on_scheduler(Code.read)
        except (ImportError, AttributeError) as error:
            raise UserError(f"the Dask scheduler lacks this BQFL ({error}); {_INSTALL}") from error
        codes = self._client.run(Code.read, on_error="return")
        for address, code in codes.items():
            if isinstance(code, OSError):
                continue  # it has just died
            problem = self._session.code.compare(code) if isinstance(code, Code) else code
            if problem:
                raise UserError(f"the Dask worker {address} has other code ({problem}); {_INSTALL}")
        if not codes:
            say("the scheduler has no workers yet; waiting for `dask worker ADDRESS`")

    def run(self, jobs: Mapping[str, tuple[Job, Parcels]]) -> Iterator[tuple[str, Answer]]:
        """Gives each job's key and answer, as they end."""
        waiting = (self._submit(key, *job) for key, job in jobs.items())
        running = distributed.as_completed(
            itertools.islice(waiting, self._jobs),
            loop=self._client.loop,
            with_results=True,
            raise_errors=False,
        )
        for future, result in running:
            yield future.key[-1], _get_answer(future, result)
            running.update(itertools.islice(waiting, 1))

    @functools.cached_property
    def _sent_session(self) -> distributed.Future[Session]:
        """Sent once, and only after `check_code`: a task that a worker cannot import ends it."""
        return self._client.submit(Session, *self._session, pure=False)

    def _submit(self, key: str, job: Job, parcels: Parcels) -> distributed.Future[Answer]:
        # A parcel is a task, which the scheduler keeps. Scattered data would die with its worker.
        for name, parcel in parcels.items():
            if name not in self._parcels:
                self._parcels[name] = self._client.submit(bytes, parcel, pure=False)
        kind = "bqfl-check" if job.is_check else "bqfl-run"
        return self._client.submit(
            _work,
            self._sent_session,
            job,
            *(self._parcels[name] for name in parcels),
            key=(kind, self._session.name, key),
        )


def _work(session: Session, job: Job, *parcels: bytes) -> Answer:
    answer, worker = do_job(session, job, *parcels), distributed.get_worker()
    if isinstance(answer, Refusal) and not isinstance(worker, _Worker):
        return answer._replace(machine=f"the Dask worker {worker.address}")
    return answer


def _get_answer(future: distributed.Future[Answer], result: Any) -> Answer:
    if future.status == "cancelled":
        raise CancelledError
    if future.status != "error":
        answer: Answer = result
        return answer
    _, error, _ = result
    if isinstance(error, distributed.KilledWorker):
        return Failure(f"{error.allowed_failures + 1} Dask workers died while they had it")
    return Failure(f"{type(error).__name__} on its Dask worker: {error}")


@contextlib.contextmanager
def open_cluster(
    session: Session, scheduler: str | None, jobs: int | None, say: Callable[[str], None]
) -> Iterator[Cluster]:
    """Runs at most `jobs` at once. Leaving stops all that still run."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(_CONFIG))
        for log in map(logging.getLogger, _DASK_LOGS):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        client = stack.enter_context(
            _connect(scheduler or stack.enter_context(_start_local(jobs or CPU_COUNT)))
        )
        stack.callback(_stop, client, session)
        client.sync(_ignore_stray_timeouts)
        try:
            cluster = Cluster(client, session, jobs if scheduler else None)
            if scheduler:
                cluster.check_code(say)
            yield cluster
        except (CancelledError, CommClosedError) as error:
            raise UserError(
                "lost the Dask scheduler; finished runs are kept, so run again to resume"
            ) from error


def _connect(address: str | distributed.SpecCluster) -> distributed.Client:
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot reach a Dask scheduler at {address} ({error}); "
            "give the address that `dask scheduler` prints"
        ) from error


async def _ignore_stray_timeouts() -> None:
    """Dask batches messages on a timer. One that fires as its loop closes would be printed."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), TimeoutError):
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(handle)


def _stop(client: distributed.Client, session: Session) -> None:
    if client.status == "running":
        with contextlib.suppress(OSError):
            client.run(stop_jobs, session, on_error="ignore")


class _WithoutHttp:
    """Dask serves HTTP even when its dashboard is off, and has no setting against it."""

    def start_http_server(self, *arguments: object, **options: object) -> None:
        pass


class _Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class _Worker(_WithoutHttp, distributed.Worker):
    pass


def _start_local(jobs: int) -> distributed.SpecCluster:
    """A scheduler and one worker, inside this process. Whoever reaches either can run code, so
    they listen on loopback, and admit only the holder of a key that is made for them."""
    security = distributed.Security.temporary()
    shared = {"host": "127.0.0.1", "protocol": "tls", "port": 0, "security": security}
    worker = shared | {"nthreads": jobs, "memory_limit": 0}  # the memory would be the caller's
    return distributed.SpecCluster(
        scheduler={"cls": _Scheduler, "options": shared},
        workers={0: {"cls": _Worker, "options": worker}},
        security=security,
        silence_logs=logging.CRITICAL,
    )
