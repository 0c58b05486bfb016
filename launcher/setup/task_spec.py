"""Turns a task's settings into a `Spec`: what is learned, and how."""

import math

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.attacks import check_attacks
from bqfl.launcher.setup.methods import load_methods
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.launcher.setup.task_loss import make_loss
from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.encodings.fitting import fit_scaling
from bqfl.qnn.engine import circuits
from bqfl.qnn.methods.base import Defence
from bqfl.qnn.spec import Convolutional, Inputs, Perceptron, Privacy, Quantum, Scaling, Source, Spec
from bqfl.qnn.user_code import Code, File

_CIRCUIT_SIZE_MAX = 2**20  # layers times amplitudes
_DENSITY_QUBITS_MAX = 10


def make_spec(
    task: TaskSettings,
    dataset: Dataset,
    reference: Samples,
    code: Code,
    last: Spec | None = None,
) -> Spec:
    """`task` has every default filled in. `last` is of a task whose samples it keeps, of which
    `dataset` then has only the shared ones."""
    assert task.qubits
    # Some updates are spent on blocks that do not train.
    releases = task.rounds + task.rounds // 20 + 3
    strategy, defence = load_methods(task)
    density = task.density if strategy.method.keeps_each_model else None
    if density and task.qubits > _DENSITY_QUBITS_MAX:
        raise UserError(
            f"inf fits densities on at most {_DENSITY_QUBITS_MAX} qubits; lower --qubits"
        )
    return Spec(
        strategy.spec,
        dataset.classes,
        Inputs(
            task.qubits,
            task.encoding,
            task.antialias,
            dataset.columns,
            _choose_scaling(task, dataset, reference, last),
            pixel_range=dataset.pixel_range,
            schema=dataset.schema,
            layout=dataset.layout,
        ),
        _describe_network(task, len(dataset.classes), reference, code.get("circuit")),
        task.batch_size,
        task.learning_rate,
        task.local_epochs if strategy.method.trains_locally else 0,
        task.local_steps,
        is_scored=defence.method.overrides(Defence, "score"),
        density=density,
        blur=task.blur,
        tolerance=_get_tolerance(task.qubits, reference),
        privacy=Privacy(task.epsilon, task.delta, releases) if task.epsilon else None,
        defence=defence.spec,
        attacks=check_attacks(task),
        loss=make_loss(task, dataset, strategy.method.trains_locally, last),
    )


def count_hidden_units(qubits: int, layers: int, class_count: int) -> int:
    """For as many parameters as the paper's circuit with an observable."""
    size: int = 3 * qubits * layers + (2**qubits + 1) * class_count
    return round(size / ((1 << qubits) + 1 + class_count))


def _choose_scaling(
    task: TaskSettings, dataset: Dataset, reference: Samples, last: Spec | None
) -> Scaling | None:
    assert task.qubits
    if is_image(reference.inputs.shape[1:]):
        return None
    if last and last.inputs.scaling and last.inputs.qubits == task.qubits:
        return last.inputs.scaling
    # The chain may not depend on samples that a budget covers.
    samples = reference if task.epsilon else dataset.train
    return fit_scaling(samples, dataset.schema, task.qubits)


def _get_tolerance(qubits: int, reference: Samples) -> float:
    """A table's gradients have few directions, so a handful of samples can reverse them."""
    is_table = not is_image(reference.inputs.shape[1:])
    return 3 * math.sqrt(2**qubits / len(reference.labels)) if is_table else 0.0


def _describe_network(
    task: TaskSettings, class_count: int, reference: Samples, code: File | None
) -> Quantum | Perceptron | Convolutional:
    qubits = task.qubits
    assert qubits
    if task.network == "cnn":
        if not is_image(shape := reference.inputs.shape[1:]) or min(shape[:2]) < 4:
            raise UserError(f"the CNN takes images, unlike {task.data}; use --network small")
        return Convolutional()
    if task.network == "small":
        return Perceptron(count_hidden_units(qubits, task.layers, class_count))
    qubits_min = {"z": class_count, "sample": (class_count - 1).bit_length(), "trained": 1}
    if qubits < qubits_min[task.readout]:
        raise UserError(
            f"the {task.readout} readout needs {qubits_min[task.readout]} qubits for "
            f"{class_count} classes, not {qubits}; raise --qubits or use --readout trained"
        )
    if task.layers << qubits > _CIRCUIT_SIZE_MAX:
        raise UserError(
            f"{task.layers} layers on {qubits} qubits would take too much memory; "
            f"lower --qubits, or --layers to {_CIRCUIT_SIZE_MAX >> qubits}"
        )
    from bqfl.qnn.engine.tracing import trace_file, trace_shipped

    if code is None:
        circuit = trace_shipped(circuits.SHIPPED[task.circuit], qubits, task.layers)
        return Quantum(circuit, task.readout, task.freeze_circuit)
    function = task.circuit.rpartition(":")[2]
    circuit = trace_file(code.code, function, code.origin, qubits, task.layers)
    source = Source(code.sha256, function, task.layers)
    return Quantum(circuit, task.readout, task.freeze_circuit, source)
