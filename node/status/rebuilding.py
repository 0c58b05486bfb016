"""What an operator can do to a stopped node's store: replace it, put it back, or unmute it."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bqfl.node.errors import NodeError
from bqfl.node.status.report import read_report
from bqfl.node.storage.files import make_folder, sync
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store

UNMUTE_RISK = (
    "a member may contradict what it signed and be slashed, the chain may fork from blocks that "
    "only a lost or absent home holds, and a privacy budget may be spent twice"
)


def rebuild(home: Home) -> Path | None:
    """Returns where the old store is now, if there was one."""
    home.read_settings()
    genesis = home.read_genesis()
    with home.lock():
        aside = _set_aside(home, "old-store")
        Store.create(home.store_path, genesis, silent_through=None)
    return aside


def undo_rebuilds(homes: Sequence[Home]) -> dict[Home, Path]:
    """Only for the muted. Any other has signed things since, which its old store does not know."""
    with _holding_muted(homes) as muted:
        latest = {home: stores[-1] for home in muted if (stores := get_old_stores(home))}
        if not latest:
            raise NodeError("no muted home there has an old store; `bqfl status` says what is left")
        for home, old in latest.items():
            _check_old_store(home, old)
        for home, old in latest.items():
            _set_aside(home, "undone-store")
            _move(_get_files(Home(old)), home.path)
            if not any(old.iterdir()):
                old.rmdir()
    return latest


def unmute(homes: Sequence[Home]) -> list[Home]:
    with _holding_muted(homes) as muted:
        for home in muted:
            with Store(home.store_path, is_writer=True) as store:
                store.unmute()
    return muted


def get_old_stores(home: Home) -> list[Path]:
    """The folders that `rebuild` made, oldest first."""
    return sorted(path.parent for path in home.path.glob(f"old-store-*/{home.store_path.name}"))


def describe_ways_out(homes: Sequence[Home]) -> str:
    """For a chain on which the members that are not muted are too few for a quorum."""
    path = homes[0].path if len(homes) == 1 else homes[0].path.parent
    old = [f"  {store}" for home in homes for store in get_old_stores(home)]
    return "\n".join(
        [
            *(["Stores that `bqfl rebuild` set aside:", *old] if old else []),
            "The chain cannot safely go on by itself. Stop the muted nodes, then for each either",
            f"  put back the store that it last ran with: `bqfl rebuild --undo {path}`, or"
            if old
            else "  put back the store that it last ran with, if that still exists, or",
            f"  let it sign regardless: `bqfl unmute {path}`. Then {UNMUTE_RISK}.",
        ]
    )


@contextmanager
def _holding_muted(homes: Sequence[Home]) -> Iterator[list[Home]]:
    """Locks them all first, so that a running node stops the command before it changes any."""
    muted = [home for home in homes if read_report(home).muted]
    if not muted:
        raise NodeError("no home there is muted, so nothing was changed; see `bqfl status`")
    with ExitStack() as locks:
        for home in muted:
            locks.enter_context(home.lock())
        yield muted


def _check_old_store(home: Home, old: Path) -> None:
    try:
        with Store(Home(old).store_path) as store:
            store.check(store.load(home.read_genesis()))
    except NodeError as error:
        raise NodeError(
            f"the store in {old} is damaged or of another chain, so nothing was changed; "
            "undo the other homes one by one"
        ) from error


def _set_aside(home: Home, prefix: str) -> Path | None:
    if not (files := _get_files(home)):
        return None
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    folders = (home.path / f"{prefix}-{stamp}-{number:02}" for number in itertools.count(1))
    aside = next(folder for folder in folders if not folder.exists())
    make_folder(aside)
    _move(files, aside)
    return aside


def _get_files(home: Home) -> list[Path]:
    """A store, its log, and the report that describes it."""
    names = f"{home.store_path.name}*", home.report_path.name
    return [path for name in names for path in sorted(home.path.glob(name))]


def _move(files: Sequence[Path], folder: Path) -> None:
    for file in files:
        file.rename(folder / file.name)
    sync(folder)
    sync(files[0].parent)
