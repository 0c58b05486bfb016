"""What `import bqfl` offers. The commands `predict`, `evaluate` and `export` are built on it."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy.typing import ArrayLike

from bqfl.launcher.errors import ERRORS, UserError
from bqfl.launcher.local.run import Summary, run_silently
from bqfl.launcher.models import find_contributors, open_task, read_model
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.continuation import decide
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.settings import check_settings
from bqfl.ledger.codec import sha256, unpack_vector
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.explorer import describe_block, describe_genesis
from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.scores import Scores

if TYPE_CHECKING:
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
    **settings: Any,
) -> Summary:
    """Trains to the end on local processes, like `bqfl run`. Settings are its options' names."""
    given = check_settings(settings)
    with claim(Path(out) if out else None) as path:
        folder = RunFolder(path)
        request = decide(folder, given, next_task, give_up_privacy, sums_up=True)
        summary = run_silently(folder, request)
    for warning in summary.warnings:
        warnings.warn(f"{path}: {warning}", stacklevel=2)
    return summary


def open_chain(path: str | Path, task: int | None = None, height: int | None = None) -> OpenChain:
    """`path` is a home, or a folder of homes, of which the longest chain is taken.

    The model is the latest, or the last of a `task`, or the one after the block at `height`.
    """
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

    def block(self, height: int) -> dict[str, Any]:
        """As `bqfl chain PATH HEIGHT --json` prints it."""
        if not 0 <= height <= (head := self.stored.store.height):
            raise UserError(f"there is no block {height} yet; give a height from 0 to {head}")
        return describe_block(self.stored, height) if height else describe_genesis(self.stored)

    def predict(self, samples: ArrayLike | str | Path | Raw) -> Prediction:
        """Takes a path, images as [sample, height, width], or rows as [sample, feature]."""
        chances = self.stored.classifier.get_chances(self.parameters, self.read(samples).inputs)
        return Prediction([self.classes[index] for index in chances.argmax(axis=1)], chances)

    def evaluate(
        self, data: str | Path | tuple[ArrayLike, ArrayLike], label: str | None = None
    ) -> Scores:
        """Takes whatever `--data` does, or (samples, their class names)."""
        from bqfl.launcher.labelled import describe_overlap, read_held_out

        samples, classifier = read_held_out(data, label, self.stored), self.stored.classifier
        if warning := describe_overlap(samples, self.stored):
            warnings.warn(warning, stacklevel=2)
        return classifier.score(self.parameters, classifier.encode_samples(samples))

    def evaluate_alone(
        self, data: str | Path | tuple[ArrayLike, ArrayLike], label: str | None = None
    ) -> Scores:
        """Trains the task again on this worker's shard alone, and scores that model instead."""
        from bqfl.launcher.alone import Alone
        from bqfl.launcher.labelled import describe_overlap, read_held_out

        alone, samples = Alone(self.stored, self.height), read_held_out(data, label, self.stored)
        if warning := describe_overlap(samples, self.stored):
            warnings.warn(warning, stacklevel=2)
        return alone.score(samples)

    def read(self, samples: ArrayLike | str | Path | Raw) -> Raw:
        from bqfl.qnn.data.files import read_array, read_file
        from bqfl.qnn.data.raw import Raw, conform
        from bqfl.qnn.prediction import match_background

        reference, columns = self.stored.reference.inputs, self.stored.spec.inputs.columns
        if isinstance(samples, Raw):
            return samples
        if isinstance(samples, str | Path):
            raw = read_file(Path(samples), None, reference.shape[1:], columns, is_labelled=False)
        else:
            raw = read_array(samples)
        raw = conform(raw, reference.shape[1:], columns)
        return (
            raw._replace(inputs=match_background(raw.inputs, reference))
            if reference.ndim == 3
            else raw
        )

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
