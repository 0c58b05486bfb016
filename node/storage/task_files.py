"""The files that a node needs to work on one task. Their hashes are on the chain; they are not."""

from dataclasses import dataclass
from pathlib import Path

from bqfl.ledger.codec import decode, sha256
from bqfl.ledger.genesis import Task
from bqfl.node.errors import MissingInput, NodeError
from bqfl.node.storage.files import sync
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Quantum, Spec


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

    @property
    def circuit_path(self) -> Path:
        return self.path / "circuit.py"

    @property
    def used_path(self) -> Path:
        """The shards that were replaced, and what each shard has spent of a privacy budget."""
        return self.path / "used"

    def get_version(self) -> tuple[int, ...]:
        """Changes whenever a file that training needs does."""
        paths = self.reference_path, self.shard_path, self.circuit_path
        return tuple(path.stat().st_mtime_ns if path.exists() else 0 for path in paths)

    def read_reference(self, task: Task) -> Samples:
        reference = Samples.load(_require(self.reference_path, "the task's shared samples"))
        if reference.digest() != task.reference_hash:
            raise NodeError(f"{self.reference_path} is not the one agreed on; copy it from a peer")
        return reference

    def read_shard(self) -> Samples:
        return Samples.load(_require(self.shard_path, "its own samples for the task"))

    def read_circuit(self, spec: Spec) -> bytes | None:
        return read_circuit(self.circuit_path, spec)


def read_circuit(path: Path, spec: Spec) -> bytes | None:
    """The code of the task's own circuit, if it has one."""
    if not isinstance(spec.network, Quantum) or not spec.network.source:
        return None
    code = _require(path, "the code of the task's circuit").read_bytes()
    if sha256(code) != spec.network.source.sha256:
        raise NodeError(
            f"{path} is not the circuit whose hash is on the chain; get the agreed file"
        )
    return code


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
