"""Says which code a process runs, so that results of other code are never taken for ours."""

import hashlib
import platform
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, Self

import bqfl

_LIBRARIES = (
    *("numpy", "scipy", "jax", "jaxlib", "optax"),
    *("tensorcircuit-ng", "tensornetwork-ng", "dp-accounting", "pillow"),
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
        root = Path(bqfl.__file__).parent
        sources = {
            path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in sorted(root.rglob("[!.]*", recurse_symlinks=True))
            if path.suffix in _SOURCE_SUFFIXES
        }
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
