"""A real node, with real sockets and a real store, whose learner is the simulator's toy.

It starts in a fraction of a second, because it never loads JAX. While a file named `hold` lies in
its home, its training does not finish. While `needs-files` does, it works on a task
only if it has a circuit.py for it.
"""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import bqfl  # noqa: F401  (limits NumPy to one thread)
from bqfl.node.errors import MissingInput, NodeError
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

    def load(chain):
        code = home.get_task_files(chain.state.task_number, chain.state.plan_id).get_code_path(
            "circuit"
        )
        if (home.path / "needs-files").exists() and not code.exists():
            raise MissingInput("the code", code)
        return Learner(home.read_settings().name)

    genesis = home.read_genesis()
    start_logging(home, to_terminal=False)
    with ExitStack() as resources:
        runtime = Runtime(home, genesis, resources)
        runtime.follow_supervisor()
        runtime.run(load)


if __name__ == "__main__":
    try:
        main(Home(Path(sys.argv[1])))
    except NodeError as error:
        print(f"error: {error}", flush=True)
        os._exit(2)
    os._exit(0)
