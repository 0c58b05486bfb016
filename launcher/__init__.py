"""The bqfl command: set-up, the local cluster, and tools that read a chain."""

import os

# One compute thread a process, or nine processes fight over the cores. NumPy and JAX read these
# once, as they load, so they are set before anything else is imported.
os.environ.setdefault("PJRT_NPROC", "1")
os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
