"""BQFL's Python interface: run a task, open its chain, and use the model. See docs/python.md."""

from launcher.api import ERRORS, OpenChain, Prediction, open_chain, run
from launcher.local import Summary
from qnn.scores import Scores

__all__ = ["ERRORS", "OpenChain", "Prediction", "Scores", "Summary", "open_chain", "run"]
