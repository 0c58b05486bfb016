"""Default federated runs on real tables, beside two classifiers that are given all the rows."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sklearn import datasets
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bqfl.launcher.research.trials import Trial, run_simulated
from bqfl.qnn.data.files import load_own
from bqfl.qnn.data.samples import Dataset
from bqfl.qnn.data.tables.formats import read_grid
from bqfl.qnn.data.tables.header import Hints
from bqfl.qnn.scores import Tally

SPLITS = range(100, 105)
BUNDLED = ("iris", "wine", "breast_cancer", "digits")
LABELS = ("label", "target", "survived", "species")  # or else it is a table's last column


class Result(NamedTuple):
    """Three balanced accuracies, and how the federated run went."""

    ours: float
    logistic: float
    boosting: float
    refused_share: float
    finished_share: float


def measure(folder: Path, tables: Path | None = None) -> Iterator[str]:
    yield f"Balanced accuracy (%), mean of {len(SPLITS)} splits (simulator)"
    yield f"{'':28}    BQFL logistic boosting  refused finished"
    given = sorted(path for path in tables.glob("[!.]*") if path.is_file()) if tables else []
    results = {}
    for path in [*given, *write_bundled(folder)]:
        results[path.stem] = _average([compare(path, seed) for seed in SPLITS])
        yield _show(path.stem, results[path.stem])
    yield _show("mean", mean := _average(list(results.values())))
    lead, worst = min((result.ours - result.logistic, name) for name, result in results.items())
    yield (
        f"Lead over logistic regression: {100 * (mean.ours - mean.logistic):+.2f} points, "
        f"and at worst {100 * lead:+.2f} ({worst})"
    )


def write_bundled(folder: Path) -> Iterator[Path]:
    for name in BUNDLED:
        path = folder / f"{name}.csv"
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(path, index=False)
        yield path


def compare(path: Path, seed: int) -> Result:
    titles = read_grid(path, Hints(set())).titles
    label = next((name for name in LABELS if name in titles), str(len(titles)))
    _, record = run_simulated(Trial("", "", {"data": str(path), "label": label, "seed": seed}))
    data = load_own(path, label, seed)
    logistic, boosting = (_score(peer, data) for peer in _make_peers(data))
    return Result(
        statistics.fmean(record.recall.values()),
        logistic,
        boosting,
        statistics.fmean(record.refused_shares.values()),
        record.rounds == record.task["rounds"],
    )


def _make_peers(data: Dataset) -> tuple[BaseEstimator, BaseEstimator]:
    """Both weight their classes. They get the columns that BQFL does, and the same split."""
    is_category = [column.kind == "category" for column in data.schema]
    is_number = [not each for each in is_category]
    fill = SimpleImputer(strategy="median", add_indicator=True)
    prepare = make_column_transformer(
        (make_pipeline(fill, StandardScaler()), is_number),
        (OneHotEncoder(handle_unknown="ignore"), is_category),
    )
    return (
        make_pipeline(prepare, LogisticRegression(class_weight="balanced", max_iter=1000)),
        HistGradientBoostingClassifier(
            class_weight="balanced", categorical_features=is_category, random_state=0
        ),
    )


def _score(peer: BaseEstimator, data: Dataset) -> float:
    peer.fit(data.train.inputs.astype(float), data.train.labels)
    predictions = peer.predict(data.test.inputs.astype(float))
    return Tally(data.classes, data.test.labels, predictions).scores.balanced_accuracy


def _average(results: Sequence[Result]) -> Result:
    return Result(*map(statistics.fmean, zip(*results, strict=True)))


def _show(name: str, result: Result) -> str:
    return f"{name:27.27}" + "".join(f"{100 * share:9.2f}" for share in result)
