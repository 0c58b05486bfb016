"""Default federated runs on three public tables, beside centralised logistic regression."""

import csv
import statistics
from collections.abc import Iterator
from pathlib import Path

from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bqfl.launcher.research.runner import Trial, run_simulated
from bqfl.qnn.data.files import load_own

SPLITS = range(100, 104)
TABLES = {
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}


def measure(folder: Path) -> Iterator[str]:
    yield f"Test accuracy, mean of {len(SPLITS)} splits (simulator)"
    for name, load in TABLES.items():
        table, path = load(), folder / f"{name}.csv"
        rows = (
            [*row, table.target_names[y]] for row, y in zip(table.data, table.target, strict=True)
        )
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([[*table.feature_names, "label"], *rows])
        ours, theirs, refused = [], [], []
        for seed in SPLITS:
            _, record = run_simulated(Trial("", "", {"data": str(path), "seed": seed}))
            data = load_own(path, None, seed)
            peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(*data.train)
            ours.append(record.accuracy)
            theirs.append(peer.score(*data.test))
            refused += record.refused_shares.values()
        yield (
            f"{name}: BQFL {statistics.fmean(ours):.1%}, logistic regression "
            f"{statistics.fmean(theirs):.1%}; {statistics.fmean(refused):.1%} of updates refused"
        )
