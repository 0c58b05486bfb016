"""What each experiment runs, and what it shows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bqfl.launcher.research.exhibits import Exhibit
from bqfl.launcher.research.experiments.accuracy import plan_accuracy, show_accuracy
from bqfl.launcher.research.experiments.paper import plan_paper, show_paper
from bqfl.launcher.research.experiments.privacy import plan_privacy, show_privacy
from bqfl.launcher.research.experiments.robustness import plan_robustness, show_robustness
from bqfl.launcher.research.experiments.sweep import Sweep
from bqfl.launcher.research.runner import Results, Trial


class Experiment(NamedTuple):
    """The trials to run, and how to draw their results."""

    plan: Callable[[Sweep], Iterator[Trial]]
    show: Callable[[Results, Sweep], Iterator[Exhibit]]


EXPERIMENTS = {
    "paper": Experiment(plan_paper, show_paper),
    "accuracy": Experiment(plan_accuracy, show_accuracy),
    "robustness": Experiment(plan_robustness, show_robustness),
    "privacy": Experiment(plan_privacy, show_privacy),
}
