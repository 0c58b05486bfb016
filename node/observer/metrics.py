"""The observer's metrics, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bqfl.node.observer.follower import ChainFollower
from bqfl.node.observer.views import describe_chain


class Metrics(Collector):
    """Reads the chain's figures afresh for each scrape, and times predictions."""

    def __init__(self, follower: ChainFollower) -> None:
        self._follower = follower
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self.prediction_seconds = Histogram(
            "bqfl_prediction_seconds", "Time to answer a request", registry=self._registry
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        view = describe_chain(self._follower)
        yield GaugeMetricFamily("bqfl_height", "Blocks committed", view.height)
        yield GaugeMetricFamily("bqfl_task", "The current task, from 1", view.task)
        yield GaugeMetricFamily("bqfl_round", "Rounds finished in this task", view.round)
        yield GaugeMetricFamily("bqfl_paused", "1 while the chain is waiting", bool(view.waiting))
        for field in ("accuracy", "balanced_accuracy"):
            if (value := getattr(view, field)) is not None:
                yield GaugeMetricFamily(f"bqfl_{field}", "At the latest evaluation", value)
        recall = GaugeMetricFamily("bqfl_recall", "Accuracy within each class", labels=["class"])
        for name, share in view.recall.items():
            recall.add_metric([name], share)
        yield recall
        for field in ("up", "stake", "reputation"):
            family = GaugeMetricFamily(
                f"bqfl_member_{field}", f"Each member's {field}", labels=["member"]
            )
            for member in view.members:
                if (value := getattr(member, field)) is not None:
                    family.add_metric([member.name], value)
            yield family
