"""The files that a task names, packed so that a machine with no folder in common can run it.

Each goes in a folder named by its hash. So the settings that name the copies change whenever the
contents do, and do not change when the originals only move.
"""

import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.in_memory import InMemory, is_in_memory
from bqfl.launcher.setup.methods import move_code
from bqfl.launcher.setup.settings import TaskSettings, to_settings
from bqfl.launcher.setup.start_model import read_start
from bqfl.qnn.data import published
from bqfl.qnn.data.limits import read_whole
from bqfl.qnn.data.listing import list_files

NAMED_DATA = "named"  # the folder that stands for the cache of named data sets
_IN_MEMORY = "in-memory"

Files = dict[str, bytes]  # by relative path


class Packed(NamedTuple):
    """A task's settings, rewritten to name the copies in its parcels."""

    settings: dict[str, Any]
    originals: dict[str, str]  # for each copy, the path that the user gave

    def restore(self, text: str) -> str:
        for copy, original in self.originals.items():
            text = text.replace(copy, original)
        return text


class Packer:
    """Reads each file once, so that all runs see the same contents, whatever is edited later."""

    def __init__(self) -> None:
        self._copies: dict[str, str] = {}
        self._parcels: dict[str, bytes] = {}  # by copy, or by the name of a data set

    def pack(self, task: TaskSettings, data: InMemory | None = None) -> Packed:
        originals = {}

        def copy(path: str, read: Callable[[Path], Files]) -> str:
            if path not in self._copies:
                self._copies[path] = self._add(Path(path), read)
            originals[self._copies[path]] = path
            return self._copies[path]

        task = move_code(task, lambda path: copy(path, _read_code))
        if data:  # whose name is its hash already
            if data.name not in self._parcels:
                self._parcels[data.name] = _encode(_IN_MEMORY, {data.name: pickle.dumps(data)})
            originals[data.name] = data.name
        elif task.data.lower() not in published.NAMES:
            task = replace(task, data=copy(task.data, _read_data))
        if task.start_from:
            task = replace(task, start_from=copy(task.start_from, _read_start))
        return Packed(to_settings(task), originals)

    def get_parcels(self, packed: Packed) -> dict[str, bytes]:
        """A named data set is downloaded here, once, and only if a run needs it."""
        names = list(packed.originals)
        if (name := packed.settings["data"].lower()) in published.SOURCES:
            names.append(name)
            if name not in self._parcels:
                self._parcels[name] = _encode(NAMED_DATA, _read_named(name))
        return {name: self._parcels[name] for name in names}

    def _add(self, path: Path, read: Callable[[Path], Files]) -> str:
        if not path.exists():
            raise UserError(f"{path} does not exist; check the path")
        path = path.resolve() if path.name in ("", "..") else path
        files = read(path)
        folder = hashlib.sha256(_encode("", files)).hexdigest()[:32]
        self._parcels[copy := f"{folder}/{path.name}"] = _encode(folder, files)
        return copy


def unpack(parcel: bytes, folder: Path) -> None:
    for name, content in msgspec.msgpack.decode(parcel, type=dict[str, memoryview]).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def unpack_in_memory(name: str, folder: Path) -> InMemory | None:
    """The client's arrays or DataFrame, if the task's data of that `name` is such."""
    return pickle.loads((folder / _IN_MEMORY / name).read_bytes()) if is_in_memory(name) else None


def _encode(folder: str, files: Files) -> bytes:
    return msgspec.msgpack.encode({f"{folder}/{name}": files[name] for name in sorted(files)})


def _read_code(path: Path) -> Files:
    return {path.name: path.read_bytes()}


def _read_data(path: Path) -> Files:
    return {file.relative_to(path.parent).as_posix(): read_whole(file) for file in list_files(path)}


def _read_start(path: Path) -> Files:
    """Not the whole of a run's folder, which holds keys, and its chain once for each node."""
    return {f"{path.name}/{name}": content for name, content in read_start(path).pack().items()}


def _read_named(name: str) -> Files:
    published.load_published(name, 0)  # downloads the files, and checks them
    folder = published.cache_folder()
    return {f"{name}/{file}": (folder / name / file).read_bytes() for file in published.FILES}
