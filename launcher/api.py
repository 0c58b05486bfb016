"""What `import bqfl` offers. The commands `predict`, `evaluate` and `export` are built on it."""

import threading
import warnings
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy.typing import ArrayLike

from bqfl.launcher.errors import ERRORS, UserError
from bqfl.launcher.history import Row, read_history, validate
from bqfl.launcher.local.interrupts import watch_interrupts
from bqfl.launcher.local.launch import launch
from bqfl.launcher.local.run import Summary, describe_launch, run_to_end
from bqfl.launcher.local.views import SilentView, open_view
from bqfl.launcher.models import find_contributors, open_task, read_model
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.continuation import decide
from bqfl.launcher.setup.decisions import describe_data
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.settings import check_settings, to_plain
from bqfl.ledger.codec import sha256, unpack_vector
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.explorer import describe_block, describe_genesis
from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.scores import Scores

if TYPE_CHECKING:
    from bqfl.launcher.labelled import Labelled
    from bqfl.qnn.data.raw import Raw

__all__ = ["ERRORS", "OpenChain", "Prediction", "Scores", "Summary", "open_chain", "run"]


class Prediction(NamedTuple):
    """What a model makes of some samples."""

    labels: list[str]  # the likeliest class of each sample
    probabilities: Array  # [sample, class], in the order of `OpenChain.classes`


def run(
    out: str | Path | None = None,
    *,
    next_task: bool = False,
    give_up_privacy: bool = False,
    progress: bool = True,
    stop: threading.Event | None = None,
    **settings: Any,
) -> Summary:
    """Trains to the end on local processes, like `bqfl run`. Settings are its options' names.

    `data` may also be a DataFrame, with `label`, or samples and their labels as `(X, y)`.
    `progress` is shown on standard error, or in a notebook's cell. Ctrl-C, or setting `stop`, ends
    every node and raises `KeyboardInterrupt`. The same `out` then resumes.
    """
    data = None
    if not isinstance(settings.get("data", ""), str | Path):
        data = InMemory(settings["data"])
        settings["data"] = data.name
    given = check_settings(settings)
    told: list[str] = []

    def tell(dataset: Dataset) -> None:
        told.extend(describe_data(dataset))
        for warning in dataset.warnings:
            warnings.warn(warning, skip_file_prefixes=(str(Path(__file__).parent),))

    with watch_interrupts(stop), claim(Path(out) if out else None) as path:
        folder = RunFolder(path)
        request = decide(folder, given, next_task, give_up_privacy, sums_up=True)
        request = request._replace(data=data, tell=tell)
        try:
            with (
                launch(folder, request) as launched,
                open_view(stderr=True) if progress else nullcontext(SilentView()) as view,
            ):
                view.say("\n".join([*told, describe_launch(launched)]))
                summary = run_to_end(launched, (), view)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"The nodes have stopped. Call again with out={str(path)!r} to resume."
            )
            raise
    for warning in summary.warnings:
        warnings.warn(f"{path}: {warning}", stacklevel=2)
    return summary


def open_chain(path: str | Path, task: int | None = None, height: int | None = None) -> OpenChain:
    """`path` is a home, or a folder of homes, of which the longest chain is taken.

    The model is the latest, or the last of a `task`, or the one after the block at `height`.
    """
    task, height = to_plain(task), to_plain(height)
    with ExitStack() as stack:
        stored = stack.enter_context(open_task(Path(path), task, height))
        chain = OpenChain(stored, height)
        stack.pop_all()
    return chain


class OpenChain:
    """One model of a chain, which stays as it was when opened, even if the node goes on."""

    def __init__(self, stored: StoredChain, height: int | None = None) -> None:
        self.stored = stored
        self._end = end = stored.get_end()
        self.task = stored.task_number
        self.height = end.state.height if height is None else height
        parameters = read_model(stored, end, self.height)
        self.model_hash = sha256(parameters).hex()
        self.classes = stored.spec.classes
        self.parameters: Floats = unpack_vector(parameters)
        self.stakes = {name: member.stake for name, member in end.members.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stored.__exit__(*details)

    def __repr__(self) -> str:
        return f"<model {self.model_hash[:16]} of task {self.task}, at height {self.height}>"

    @property
    def round(self) -> int:
        """How many rounds of its task the model has trained for."""
        if self.height == self._end.state.height:
            return self._end.state.round
        is_trained = self.height > self.stored.began_at
        return self.stored.get_header(self.height).rounds_trained if is_trained else 0

    @property
    def reference_path(self) -> Path:
        """Of the samples that every member holds, and nobody trains on."""
        return self.stored.files.reference_path

    @property
    def test_path(self) -> Path:
        """Of the task's test set, which a run has, and so has its observer."""
        from bqfl.launcher.labelled import find_run

        run = find_run(self.stored.home.path.absolute().parent, self.stored)
        if not (path := (run or self.stored.files).test_path).exists():
            raise UserError(f"{self.stored.home.path} has no test set; give labelled samples")
        return path

    def block(self, height: int) -> dict[str, Any]:
        """As `bqfl chain PATH HEIGHT --json` prints it."""
        height = to_plain(height)
        if not 0 <= height <= (head := self.stored.store.height):
            raise UserError(f"there is no block {height} yet; give a height from 0 to {head}")
        return describe_block(self.stored, height) if height else describe_genesis(self.stored)

    def predict(self, samples: ArrayLike | str | Path | Raw) -> Prediction:
        """Takes a path, images as [sample, height, width], or rows as [sample, feature]."""
        chances = self.stored.classifier.get_chances(self.parameters, self.read(samples).inputs)
        return Prediction([self.classes[index] for index in chances.argmax(axis=1)], chances)

    def evaluate(self, data: Labelled | None = None, label: str | None = None) -> Scores:
        """Takes whatever `run` takes as `data`. The default is the test set."""
        samples = self._read_labelled(self.test_path if data is None else data, label)
        classifier = self.stored.classifier
        return classifier.score(self.parameters, classifier.encode_samples(samples))

    def evaluate_alone(self, data: Labelled | None = None, label: str | None = None) -> Scores:
        """Trains the task again on this worker's shard alone, and scores that model instead."""
        from bqfl.launcher.alone import Alone

        alone = Alone(self.stored, self.height)
        return alone.score(self._read_labelled(self.test_path if data is None else data, label))

    def history(self, data: Labelled | None = None, label: str | None = None) -> list[Row]:
        """A row for each round up to this model's. With `data`, each round's model is scored on it.

        `loss` is the mean of the training losses that the accepted workers reported.
        """
        return self._read_history(None if data is None else self._read_labelled(data, label))

    def best(self, data: Labelled | None = None, label: str | None = None) -> OpenChain:
        """Opens the model, of a round up to this one, with the best balanced accuracy on `data`.

        The default is the reference set. Of models that tie, it takes the one with the least loss.
        """
        stored = self.stored
        samples = self._read_labelled(self.reference_path if data is None else data, label)
        own = validate(stored, self.parameters, stored.classifier.encode_samples(samples))
        rows = [{"height": self.height, **own}, *self._read_history(samples)]
        best = max(rows, key=lambda row: (row["balanced_accuracy"], -row["validation_loss"]))
        chain = open_chain(stored.home.path, self.task, best["height"])
        chain.stored.is_named = stored.is_named
        return chain

    def _read_labelled(self, data: Labelled, label: str | None) -> Samples:
        from bqfl.launcher.labelled import describe_overlap, read_held_out

        samples = read_held_out(data, label, self.stored)
        if warning := describe_overlap(samples, self.stored):
            warnings.warn(warning, stacklevel=3)
        return samples

    def _read_history(self, samples: Samples | None) -> list[Row]:
        rows = list(read_history(self.stored, self.height, samples))
        if lost := self.round - len(rows):
            warnings.warn(
                f"{lost:,} of the {self.round:,} rounds are left out, as {self.stored.home.path} "
                "prunes its blocks or began from a snapshot; a home that keeps them all has them",
                stacklevel=3,
            )
        return rows

    def read(self, samples: ArrayLike | str | Path | Raw) -> Raw:
        from bqfl.launcher.labelled import get_form
        from bqfl.qnn.data.files import read_array, read_file
        from bqfl.qnn.data.raw import Raw
        from bqfl.qnn.prediction import match_background

        reference, form = self.stored.reference.inputs, get_form(self.stored)
        if isinstance(samples, Raw):
            return samples
        if isinstance(samples, str | Path):
            raw = read_file(Path(samples), None, form, is_labelled=False)
        else:
            raw = read_array(samples, None, form)
        return raw._replace(inputs=match_background(raw.inputs, reference, raw.pixel_range))

    def export(self, path: str | Path, worker: str | None = None) -> None:
        """Writes `.npz` or `.qasm`. An `inf` model has a circuit for each `worker`."""
        from bqfl.qnn.export import to_npz, to_qasm
        from bqfl.qnn.networks.quantum import QuantumNetwork

        path, classifier = Path(path), self.stored.classifier
        if path.suffix.lower() == ".npz":
            content = to_npz(classifier, self.parameters, self.stored.reference.inputs)
        elif path.suffix.lower() != ".qasm":
            raise UserError(f"cannot tell what to write to {path}; end its name in .npz or .qasm")
        elif not isinstance(classifier.network, QuantumNetwork):
            raise UserError("this model is classical, and has no circuit; export it to .npz")
        elif not classifier.ensemble:
            content = to_qasm(classifier.network, self.parameters)
        else:
            circuits, _ = classifier.ensemble.split(self.parameters)
            names = find_contributors(self.stored, self._end, self.height, len(circuits))
            if worker not in names:
                choice = f"give --worker one of {', '.join(names)}"
                cure = choice if names else "none has sent its own yet, so export to .npz"
                raise UserError(f"each worker has a circuit; {cure}")
            content = to_qasm(classifier.network, circuits[names.index(worker)])
        if path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} exists and holds something else; choose another name")
        path.write_bytes(content)
