"""--start-from: reads a trained model, and checks that a new task can begin with it."""

import dataclasses
import functools
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.facts import get_model_facts, recognise_circuit
from bqfl.launcher.setup.settings import LAYERS_MAX, check_settings, get_flag
from bqfl.launcher.setup.task_spec import count_hidden_units
from bqfl.ledger.codec import unpack_vector
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import find_homes
from bqfl.qnn.arrays import Floats, is_image
from bqfl.qnn.data.npy import Npz, explain_damage
from bqfl.qnn.data.overlap import Rows
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.encodings.rows import is_sound
from bqfl.qnn.encodings.scaling import get_scaling, with_own_scaling
from bqfl.qnn.spec import Convolutional, Perceptron, Quantum, Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier

_EXPORT_AGAIN = "write it again with `bqfl export`, or give the run or home that it came from"
_DEVIATIONS_MAX = 10  # of a column's median; further off, it is surely in other units
_NAMED_CLASSES = range(2, 11)
_SHOWN_MAX = 12
_PACKED, _SEEN = "start-model.npz", "seen"


@dataclasses.dataclass(frozen=True)
class StartModel:
    """A model, with all that gives its parameters their meaning. `spec` holds its own scaling."""

    path: Path
    spec: Spec
    sample_shape: tuple[int, ...]
    parameters: Floats
    code_path: Path | None = None  # where its own circuit would be
    seen_paths: tuple[Path, ...] = ()  # the files here of the samples that went into it

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Those that a task takes from the model, unless the user names others."""
        settings, network = _describe(self.spec), self.spec.network
        if isinstance(network, Quantum) and network.source and self.code_path:
            settings["circuit"] = f"{self.code_path}:{network.source.function}"
        if "strategy" in self.spec.own_code:  # the model does not depend on it
            del settings["strategy"]
        if len(self.spec.classes) in _NAMED_CLASSES:
            settings["classes"] = len(self.spec.classes)
        return settings

    def read_seen(self) -> Iterator[Rows]:
        """A test set of these samples would flatter the new task's model."""
        for path in filter(Path.exists, self.seen_paths):
            yield Rows(Samples.load(path).inputs, self.spec.inputs.columns)

    def pack(self) -> dict[str, bytes]:
        """The files of a folder that `read_start` takes for this model, with its circuit apart."""
        spec = np.frombuffer(msgspec.json.encode(self.spec), np.uint8)
        model = io.BytesIO()
        np.savez(model, spec=spec, sample_shape=self.sample_shape, parameters=self.parameters)
        seen = filter(Path.exists, self.seen_paths)
        files = {f"{_SEEN}/{index}.npz": path.read_bytes() for index, path in enumerate(seen)}
        return files | {_PACKED: model.getvalue()}

    def fit(self, spec: Spec, reference: Samples) -> Spec:
        """The new task's `spec`, with the model's scaling. Refuses one that the model is not."""
        fitted = replace(spec, inputs=replace(spec.inputs, scaling=self.spec.inputs.scaling))
        problem = (
            self._compare_data(spec, reference.inputs.shape[1:])
            or self._compare_networks(spec)
            or self._compare_scaling(fitted, reference)
        )
        if problem:
            raise UserError(f"the model of {self.path} does not fit this task: {problem}")
        return fitted

    def get_parameters(self, classifier: Classifier) -> Floats:
        if self.parameters.shape != classifier.network.initialise(0).shape:
            raise UserError(f"{self.path} has too many or too few parameters; {_EXPORT_AGAIN}")
        if ensemble := classifier.ensemble:
            return ensemble.join(self.parameters, np.zeros(ensemble.mixture.size, np.float32))
        return self.parameters

    def _compare_data(self, spec: Spec, shape: tuple[int, ...]) -> str:
        for what, ours, theirs in (
            ("samples of shape", self.sample_shape, shape),
            ("the columns", self.spec.inputs.columns, spec.inputs.columns),
            ("the classes", self.spec.classes, spec.classes),
        ):
            if ours != theirs:
                return (
                    f"it has {what} {_show(ours)}, and the data has {_show(theirs)}; "
                    "give --data of the same kind, or drop --start-from"
                )
        return ""

    def _compare_networks(self, spec: Spec) -> str:
        ours, theirs = _describe(self.spec), _describe(spec)
        if _get_function(self.spec) == _get_function(spec):
            return ""
        for key in ("network", "qubits", "circuit", "layers", "readout", "encoding", "antialias"):
            if key in ours and key in theirs and ours[key] != theirs[key]:
                cure = "leave that setting out, or drop --start-from"
                return f"it has {get_flag(key)} {ours[key]}, not {theirs[key]}; {cure}"
        return "it has another circuit; give the one that it was trained with as --circuit"

    def _compare_scaling(self, spec: Spec, reference: Samples) -> str:
        if is_image(self.sample_shape):
            return ""
        centre, spread = get_scaling(spec.inputs, reference.inputs)
        medians = np.ma.median(np.ma.masked_invalid(reference.inputs), axis=0)
        deviations = np.ma.filled(np.abs(medians - centre) / spread, 0)
        if deviations[index := int(deviations.argmax())] <= _DEVIATIONS_MAX:
            return ""
        name = spec.inputs.columns[index] if spec.inputs.columns else index
        return (
            f"it scales column {name} for values of {centre[index]:.3g} ± {spread[index]:.3g}, and "
            f"the data's are about {medians[index]:.3g}; use the same units, or drop --start-from"
        )


def read_start(path: Path) -> StartModel:
    if not path.exists():
        raise UserError(f"--start-from {path} does not exist; give a run, a home or an .npz file")
    if (path / _PACKED).is_file():
        seen = tuple((path / _SEEN).glob("*.npz"))
        return dataclasses.replace(_read_export(path / _PACKED), path=path, seen_paths=seen)
    model = _read_chain(path) if path.is_dir() else _read_export(path)
    if model.spec.density:
        raise UserError(
            f"the model of {path} is a circuit for each worker (--strategy inf), and a task begins "
            "with a single one; train it on with --rounds, or start from another model"
        )
    return model


def _read_chain(path: Path) -> StartModel:
    with StoredChain.longest(path) as stored:
        reference = stored.reference.inputs
        stored.files.read_code(stored.spec, ["circuit"])  # refuses code that is not the agreed
        files = (h.get_task_files(stored.task_number, stored.plan_id) for h in find_homes(path))
        return StartModel(
            path,
            with_own_scaling(stored.spec, reference),
            reference.shape[1:],
            unpack_vector(stored.get_end().state.parameters),
            stored.files.get_code_path("circuit"),
            (stored.files.reference_path, *(each.shard_path for each in files)),
        )


def _read_export(path: Path) -> StartModel:
    with path.open("rb") as file, explain_damage(path, _EXPORT_AGAIN):
        archive = Npz(file, path)
        if "spec" not in archive.names:
            raise UserError(f"{path} does not say what model it holds; {_EXPORT_AGAIN}")
        spec = msgspec.json.decode(archive.read("spec").tobytes(), type=Spec)
        shape = tuple(map(int, archive.read("sample_shape")))
        parameters = archive.read("parameters").astype(np.float32)
        scaling, network = spec.inputs.scaling, spec.network
        if scaling and not is_sound(scaling, math.prod(shape), spec.inputs.qubits):
            raise ValueError("its scaling does not match its samples")
        if isinstance(network, Quantum) and network.circuit.qubits != spec.inputs.qubits:
            raise ValueError("its circuit does not match its inputs")
    check_settings(get_model_facts(spec))
    return StartModel(path, spec, shape, parameters)


def _describe(spec: Spec) -> dict[str, Any]:
    settings = get_model_facts(spec) | recognise_circuit(spec)
    if isinstance(spec.network, Perceptron):  # --layers sets its size
        for layers in range(LAYERS_MAX, 0, -1):
            units = count_hidden_units(spec.inputs.qubits, layers, len(spec.classes))
            if units == spec.network.hidden_units:
                settings["layers"] = layers
    return settings


def _get_function(spec: Spec) -> object:
    """Equal for two specs just when the same parameters give the same predictions."""
    network, inputs = spec.network, replace(spec.inputs, scaling=None, pixel_range=None)
    if isinstance(network, Convolutional):
        return network
    if isinstance(network, Quantum):
        source = None if network.circuit.gates else network.source
        return replace(network, is_frozen=False, source=source), inputs
    return network, inputs


def _show(items: tuple[object, ...]) -> str:
    shown = ", ".join(map(str, items[:_SHOWN_MAX]))
    return f"({shown}{', ...' if items[_SHOWN_MAX:] else ''})"
