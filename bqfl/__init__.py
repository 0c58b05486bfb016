"""BQFL's Python interface: run a task, open its chain, and use the model. See docs/python.md."""

import importlib
import os
from typing import TYPE_CHECKING

# One compute thread a process, or nine processes fight over the cores. NumPy and JAX read these
# once, as they load, so they are set before anything else is imported.
os.environ.setdefault("PJRT_NPROC", "1")
os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

__all__ = [
    "ERRORS",
    "OpenChain",
    "Prediction",
    "Scores",
    "Summary",
    "SweepResult",
    "open_chain",
    "run",
    "sweep",
]

if TYPE_CHECKING:
    from bqfl.launcher.api import ERRORS, OpenChain, Prediction, Scores, Summary, open_chain, run
    from bqfl.launcher.research.sweeps.api import SweepResult, sweep
else:

    def __getattr__(name: str) -> object:
        """Loads the interface on first use, since every node imports this package as well."""
        if name not in __all__:
            raise AttributeError(f"module 'bqfl' has no attribute {name!r}")
        module = "research.sweeps.api" if name in ("SweepResult", "sweep") else "api"
        return getattr(importlib.import_module(f"bqfl.launcher.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
