"""The files that a node needs to work on one task. Their hashes are on the chain; they are not."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bqfl.ledger.codec import decode
from bqfl.ledger.genesis import Task
from bqfl.node.errors import MissingInput, NodeError
from bqfl.node.storage.files import sync, write_whole
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Spec
from bqfl.qnn.user_code import Code, File

CODE_KINDS = ("circuit", "strategy", "defence")


def get_spec(task: Task) -> Spec:
    spec: Spec = decode(task.learning, Spec)
    return spec


@dataclass(frozen=True)
class TaskFiles:
    """A folder with one task's samples and code, which are checked as they are read."""

    path: Path

    @property
    def plan_path(self) -> Path:
        """The first task has none, as its plan is in genesis."""
        return self.path / "plan.msgpack"

    @property
    def shard_path(self) -> Path:
        return self.path / "shard.npz"

    @property
    def reference_path(self) -> Path:
        return self.path / "reference.npz"

    @property
    def test_path(self) -> Path:
        return self.path / "test.npz"

    def get_code_path(self, kind: str) -> Path:
        """Of the user's own circuit, strategy, defence or attack."""
        return self.path / f"{kind}.py"

    @property
    def input_paths(self) -> list[Path]:
        """All that training may need."""
        return [self.reference_path, self.shard_path, *map(self.get_code_path, CODE_KINDS)]

    @property
    def used_path(self) -> Path:
        """The shards that were replaced, and what each shard has spent of a privacy budget."""
        return self.path / "used"

    def get_version(self) -> tuple[int, ...]:
        """Changes whenever a file that training needs does."""
        return tuple(path.stat().st_mtime_ns if path.exists() else 0 for path in self.input_paths)

    def read_reference(self, task: Task) -> Samples:
        reference = Samples.load(_require(self.reference_path, "the task's shared samples"))
        if reference.digest() != task.reference_hash:
            raise NodeError(f"{self.reference_path} is not the one agreed on; copy it from a peer")
        return reference

    def read_shard(self) -> Samples:
        return Samples.load(_require(self.shard_path, "its own samples for the task"))

    def read_code(self, spec: Spec, kinds: Collection[str] = CODE_KINDS) -> Code:
        """Of those kinds that the task has its own of."""
        return {
            kind: read_agreed(self.get_code_path(kind), kind, digest)
            for kind, digest in spec.own_code.items()
            if kind in kinds
        }

    def write_code(self, code: Code) -> None:
        for kind, file in code.items():
            write_whole(self.get_code_path(kind), file.code)


def read_agreed(path: Path, kind: str, digest: bytes) -> File:
    file = File.read(_require(path, f"the code of the task's {kind}"))
    if file.sha256 != digest:
        raise NodeError(f"{path} is not the {kind} whose hash is on the chain; get the agreed file")
    return file


def write_samples(path: Path, samples: Samples) -> None:
    """A reader sees the old samples or the new, and never a part."""
    samples.save(partial := path.with_name(f".{path.name}"))
    sync(partial)
    partial.replace(path)
    sync(path.parent)


def _require(path: Path, what: str) -> Path:
    if not path.exists():
        raise MissingInput(what, path)
    return path
