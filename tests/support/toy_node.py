"""A real node, with real sockets and a real store, whose learner is the simulator's toy.

It starts in a fraction of a second, because it never loads JAX. While a file named `hold` lies in
its home, its training does not finish.
"""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import bqfl  # noqa: F401  (limits NumPy to one thread)
from bqfl.node.errors import NodeError
from bqfl.node.process.main import start_logging
from bqfl.node.process.runtime import Runtime
from bqfl.node.sim.toy import ToyLearner
from bqfl.node.storage.home import Home


def main(home):
    class Learner(ToyLearner):
        def train(self, job):
            while (home.path / "hold").exists():
                time.sleep(0.01)
            return super().train(job)

    genesis = home.read_genesis()
    start_logging(home, to_terminal=False)
    with ExitStack() as resources:
        runtime = Runtime(home, genesis, resources)
        runtime.follow_supervisor()
        runtime.run(lambda chain: Learner(home.read_settings().name))


if __name__ == "__main__":
    try:
        main(Home(Path(sys.argv[1])))
    except NodeError as error:
        print(f"error: {error}", flush=True)
        os._exit(2)
    os._exit(0)
