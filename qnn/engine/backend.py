"""Where JAX computes, and what it need not compile again."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from bqfl.qnn.errors import LearningError

Device = Literal["cpu", "gpu"]


def use_device(device: Device) -> None:
    """Call before JAX is imported."""
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
        return
    os.environ.pop("JAX_PLATFORMS", None)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # nodes may share one GPU
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # or states lose their norm
    import jax

    if jax.default_backend() != "gpu":
        raise LearningError("JAX finds no GPU; install `jax[cuda13]`, or use --device cpu")


def read_compiled(folder: Path) -> None:
    """Only reads the cache, because JAX's writes to it are not atomic."""
    _set_cache(str(folder), math.inf)


@contextmanager
def writing_compiled(folder: Path) -> Iterator[None]:
    """Whoever can write `folder` can run code in its readers, so it must be private."""
    import jax

    settings = jax.config.values
    before = (
        settings["jax_compilation_cache_dir"],
        settings["jax_persistent_cache_min_compile_time_secs"],
    )
    _set_cache(str(folder), 0)
    try:
        yield
    finally:
        _set_cache(*before)


def _set_cache(folder: str | None, compile_s_min: float) -> None:
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", compile_s_min)
    compilation_cache.reset_cache()
