"""The report on one task, from a run's folder or from one party's home."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from bqfl.launcher.alone import Alone
from bqfl.launcher.errors import UserError
from bqfl.launcher.labelled import describe_overlap, read_held_out
from bqfl.launcher.research import figures
from bqfl.launcher.research.delay import DelayModel
from bqfl.launcher.research.exhibits import Chart, Exhibit, Table, summarise
from bqfl.launcher.research.measured import StoredTask, get_test_path
from bqfl.launcher.research.record import Curve, Examiner
from bqfl.node.errors import MissingInput
from bqfl.node.status.chains import StoredChain
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.scores import get_guessing

ShowProgress = Callable[[int], AbstractContextManager[Callable[[], None]]]

_CHECKPOINTS = 30
_BARS_MAX = 40  # more classes than this are left to the table


class _Result(NamedTuple):
    """How one model did on the report's samples."""

    accuracy: float
    recall: dict[str, float]
    parameter_count: int
    accuracies: Curve
    balanced_accuracies: Curve


class Report:
    """Draws what `path` can show of one task. `caveats` say what it cannot, and why."""

    def __init__(
        self, path: Path, stored: StoredChain, data: str | None, label: str | None
    ) -> None:
        self.caveats: list[str] = []
        self._stored = stored
        self._task = StoredTask(path, stored, _CHECKPOINTS)
        self._examiner, self._samples = self._choose_samples(path, data, label)
        self._record = record = self._task.record(self._examiner)
        self._system = record.task["strategy"]
        self._results = {
            self._system: _Result(
                record.accuracy,
                record.recall,
                record.parameter_count,
                record.accuracies,
                record.balanced_accuracies,
            )
        }
        self._alone_note = ""
        kind = "home" if stored.is_named else "run"
        self.title = f"BQFL {kind} {path.resolve().name}, task {stored.task_number}"
        settings = ", ".join(f"{key} {value}" for key, value in record.task.items() if value)
        self.preface = f"Model {record.model_hash[:16]}. Settings: {settings}."
        if record.unconfirmed:
            self.preface += f" Taken from task.toml, unconfirmed: {', '.join(record.unconfirmed)}."

    def compare_with_alone(self, show_progress: ShowProgress) -> None:
        alone, examiner = Alone(self._stored, self._task.end.state.height), self._examiner
        if examiner is None:
            raise UserError(f"{self.caveats[0]} Drop --alone, or get that file.")
        accuracies, balanced = {}, {}
        models, every = alone.train(), max(1, alone.rounds // _CHECKPOINTS)
        model = next(models)
        with show_progress(alone.rounds) as on_round:
            for round, model in enumerate(models, 1):
                if round % every == 0 or round == alone.rounds:
                    scores = alone.score_model(model, examiner.encoded)
                    accuracies[round], balanced[round] = scores.accuracy, scores.balanced_accuracy
                on_round()
        scores = alone.score_model(model, examiner.encoded)
        result = _Result(scores.accuracy, scores.recall, len(model), accuracies, balanced)
        self._results = {"federation": self._results[self._system], "alone": result}
        self._alone_note = f" Beside it is {alone.describe()}, with no privacy noise."

    def draw(self, model: DelayModel) -> list[Exhibit]:
        systems = {self._system: [self._record]}
        exhibits = [
            *(self._draw_scores(self._examiner.test) if self._examiner else ()),
            figures.draw_loss(systems),
            figures.draw_workers(systems, self._samples),
            *figures.draw_stake(systems),
            *figures.draw_timings(systems, model),
        ]
        self.caveats += self._explain_gaps()
        if empty := [exhibit.title for exhibit in exhibits if _is_empty(exhibit)]:
            self.caveats.append(f"Left out, with nothing to show: {'; '.join(empty)}.")
        return [exhibit for exhibit in exhibits if not _is_empty(exhibit)]

    def _choose_samples(
        self, path: Path, data: str | None, label: str | None
    ) -> tuple[Examiner | None, str]:
        """Also returns what to call them."""
        stored, test_path = self._stored, get_test_path(path, self._stored)
        if data is not None:
            samples = read_held_out(data, label, stored)
            if warning := describe_overlap(samples, stored):
                self.caveats.append(f"{warning}.")
            name = f"the {len(samples.labels):,} samples of {Path(data).name}"
            return Examiner(stored.classifier, samples), name
        try:
            classifier = stored.classifier
        except MissingInput as error:
            self.caveats.append(f"No model could be tested: {error}.")
            return None, ""
        if test_path.exists():
            return Examiner(classifier, Samples.load(test_path)), "the whole test set"
        self.caveats.append(
            "There is no test set here, so scores are on the reference set. Updates are judged by "
            "it, and so it may flatter the model; give --data FILE to use held-out samples."
        )
        name = f"the {len(stored.reference.labels):,} reference samples"
        return Examiner(classifier, stored.reference), name

    def _draw_scores(self, test: Samples) -> Iterator[Exhibit]:
        results, note = self._results, f"On {self._samples}.{self._alone_note}"
        guessing = get_guessing(test.labels)
        yield Table(
            "Final accuracy",
            f"{note} Guessing is always naming the commonest class.",
            (
                *("system", "accuracy (%)", "guessing (%)"),
                *("balanced accuracy (%)", "guessing, balanced (%)", "rounds", "parameters"),
            ),
            [
                (
                    name,
                    summarise([result.accuracy]),
                    summarise([guessing.accuracy]),
                    summarise([statistics.fmean(result.recall.values())]),
                    summarise([guessing.balanced_accuracy]),
                    self._record.rounds,
                    f"{result.parameter_count:,}",
                )
                for name, result in results.items()
            ],
        )
        columns = ("class", "samples", *("recall (%)", "recall alone (%)")[: len(results)])
        sizes = Counter(self._stored.spec.classes[label] for label in test.labels)
        rows = [
            (name, sizes[name], *(summarise([result.recall[name]]) for result in results.values()))
            for name in self._record.recall
        ]
        yield Table("Recall by class", f"{note} Balanced accuracy is their mean.", columns, rows)
        if len(results) > 1 and len(rows) <= _BARS_MAX:
            bars = {name: figures.pool([result.recall], 100) for name, result in results.items()}
            yield Chart("Recall together and alone", note, "class", "recall (%)", {"": bars})
        plain = {name: result.accuracies for name, result in results.items()}
        balanced = {name: result.balanced_accuracies for name, result in results.items()}
        yield self._draw_curves("Test accuracy", note, plain, guessing.accuracy)
        yield self._draw_curves("Balanced accuracy", note, balanced, guessing.balanced_accuracy)

    def _draw_curves(self, name: str, note: str, curves: dict[str, Curve], guessed: float) -> Chart:
        note = f"{note} Guessing gets {guessed:.2%}."
        series = {key: figures.pool([curve], 100) for key, curve in curves.items() if curve}
        panels = {self._system: series} if series else {}
        return Chart(f"{name} by round", note, "round", "accuracy (%)", panels)

    def _explain_gaps(self) -> Iterator[str]:
        record, heights, kept = self._record, self._task.heights, self._task.kept
        if len(kept) < len(heights):
            has = f"only blocks {kept[0]:,} to {kept[-1]:,}" if kept else "none"
            yield (
                f"Of the task's blocks {heights[0]:,} to {heights[-1]:,}, {self._stored.home.path} "
                f"keeps {has}, as it prunes them or began from a snapshot. The other rounds are "
                "not shown; a home that keeps every block has them."
            )
        if record.election_count < len(kept):
            yield (
                f"Stakes and elections cover the last {record.election_count:,} blocks, since no "
                "earlier state is saved."
            )
        if record.timed_node:
            yield (
                f"Times are only those of {record.timed_node}, for the work that it did. "
                "Communication time needs the sender's clock too."
            )


def _is_empty(exhibit: Exhibit) -> bool:
    return (isinstance(exhibit, Chart) and not exhibit.panels) or (
        isinstance(exhibit, Table) and not exhibit.rows
    )
