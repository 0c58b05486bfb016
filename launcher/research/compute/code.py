"""Says which code a process runs, so that results of other code are never taken for ours."""

import hashlib
import platform
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path
from typing import NamedTuple, Self

_PACKAGES = ("launcher", "ledger", "node", "qnn")
_LIBRARIES = (
    *("numpy", "scipy", "jax", "jaxlib", "optax"),
    *("tensorcircuit-ng", "tensornetwork-ng", "dp-accounting", "pillow", "pyarrow"),
)
_SOURCE_SUFFIXES = (".py", ".npz")  # the bundled sample counts too
_SHOWN_MAX = 3


class Code(NamedTuple):
    """All that decides a result, besides the task and its files."""

    versions: dict[str, str]  # of Python and the numerical libraries
    sources: dict[str, str]  # the SHA-256 of each of BQFL's files

    @classmethod
    def read(cls) -> Self:
        """As it is on this machine's disk now."""
        sources = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in _walk()}
        python = ".".join(platform.python_version_tuple()[:2])
        return cls({"Python": python} | {n: metadata.version(n) for n in _LIBRARIES}, sources)

    def compare(self, other: Code) -> str:
        """What `other` has instead, in words. Empty if it is the same."""
        differences = [
            f"{name} {other.versions.get(name, 'unknown')}, not {version}"
            for name, version in self.versions.items()
            if other.versions.get(name) != version
        ]
        if paths := sorted({path for path, _ in self.sources.items() ^ other.sources.items()}):
            more = f" and {len(paths) - _SHOWN_MAX} more" if paths[_SHOWN_MAX:] else ""
            differences.append(f"BQFL differs in {', '.join(paths[:_SHOWN_MAX])}{more}")
        return "; ".join(differences)


def _walk() -> Iterator[tuple[str, Path]]:
    """Each package is asked where it is, since in a checkout they lie beside `bqfl`, not in it."""
    yield "__init__.py", Path(import_module("bqfl").__path__[0], "__init__.py")
    for package in _PACKAGES:
        root = Path(import_module(f"bqfl.{package}").__path__[0])
        for path in sorted(root.rglob("[!.]*")):
            if path.suffix in _SOURCE_SUFFIXES:
                yield f"{package}/{path.relative_to(root).as_posix()}", path
