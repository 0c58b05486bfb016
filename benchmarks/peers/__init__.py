"""The peers' side of each comparison. It runs in `.venv-peers`, which `make peers` installs.

Peers share our data, loss and training loop, so that only the simulator or the framework differs.
"""

import bqfl  # noqa: F401  (gives peers the same settings of JAX: one thread, no hand-over)
