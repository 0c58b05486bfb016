"""A task in plain words. Each of its settings is in one line, so none can change unseen."""

from collections.abc import Iterator

from bqfl.ledger.aggregation.program import Program
from bqfl.ledger.codec import encode, sha256
from bqfl.ledger.genesis import Adam, Average, Task
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.names import spell
from bqfl.qnn.data.schema import Column
from bqfl.qnn.methods.base import Defence, Method, Strategy
from bqfl.qnn.methods.catalogue import SHIPPED
from bqfl.qnn.spec import Convolutional, Inputs, MethodSpec, Perceptron, Spec

_READOUTS = {"trained": "a trained observable", "z": "each <Z>", "sample": "the first outcomes"}


def describe_task(task: Task) -> dict[str, str]:
    """Another party chose the names in it, so they are stripped of what a terminal would obey."""
    spec, screening = get_spec(task), task.screening
    lines = {
        "classes": ", ".join(spec.classes),
        "columns": ", ".join(map(_describe_column, spec.inputs.schema))
        or ", ".join(spec.inputs.columns)
        or "not named",
        "label": f"column {layout.label} of {', '.join(layout.titles)}"
        if (layout := spec.inputs.layout)
        else "in no set column",
        "inputs": f"{spec.inputs.qubits} qubits, {spec.inputs.encoding} encoding, "
        f"{'with' if spec.inputs.antialias else 'no'} antialiasing",
        "scaling": ", ".join(_describe_scaling(spec.inputs)),
        "loss": _describe_loss(spec),
        "shared samples": f"hash {task.reference_hash.hex()[:16]}",
        "network": describe_network(spec),
        "code to run": _describe_code(spec),
        "strategy": _describe_method(Strategy, spec.methods["strategy"])
        + (f" ({spec.density})" if spec.density else ""),
        "rounds": str(task.rounds),
        "training": ", ".join(_describe_training(task, spec)),
        "privacy": describe_privacy(spec),
        "defence": _describe_defence(task, spec),
        "to pass": f"score {screening.score_min}, reputation {screening.reputation_min} over "
        f"{screening.reputation_memory} rounds, tolerance {spec.tolerance:.3g}, weight up to "
        f"{screening.weight_multiple_max} times the median",
        "seed": str(task.seed),
    }
    return {name: spell(text) for name, text in lines.items()}


def describe_network(spec: Spec) -> str:
    match network := spec.network:
        case Perceptron(hidden_units):
            return f"classical, with {hidden_units} hidden units"
        case Convolutional():
            return "a classical CNN"
    circuit, state = network.circuit, "frozen" if network.is_frozen else "trained"
    return (
        f"circuit {sha256(encode(circuit)).hex()[:8]}, with {circuit.angle_count} {state} angles "
        f"on {circuit.qubits} qubits, read by {_READOUTS[network.readout]}"
    )


def describe_privacy(spec: Spec) -> str:
    if privacy := spec.privacy:
        return (
            f"epsilon {privacy.epsilon:g} in all for each sample, delta {privacy.delta:g}, "
            f"up to {privacy.releases} updates{', less what was spent' * bool(privacy.spent)}"
        )
    return f"no guarantee; blur {spec.blur:g}" if spec.blur else "none: updates are not blurred"


def _describe_scaling(inputs: Inputs) -> Iterator[str]:
    if pixel_range := inputs.pixel_range:
        yield f"black at {pixel_range[0]} and white at {pixel_range[1]}"
    if not (scaling := inputs.scaling):
        yield "by the shared samples"
        return
    if features := scaling.features:
        yield f"{len(features)} features from {len({each.column for each in features})} columns"
        if scaling.axes:
            yield f"projected on {len(scaling.axes) // (2 * len(features))} axes"
    yield f"stated in the task, hash {sha256(encode(scaling)).hex()[:8]}"


def _describe_loss(spec: Spec) -> str:
    if not spec.loss:
        return "every sample counts alike"
    sizes = " : ".join(f"{size:,.0f}" for size in spec.loss.class_sizes)
    return (
        f"every class counts alike, for sizes of {sizes} over {spec.loss.workers} workers; "
        f"decay {spec.loss.decay:.3g}"
    )


def _describe_column(column: Column) -> str:
    order = {None: "", True: ", day first", False: ", month first"}[column.is_day_first]
    detail = " | ".join(column.levels) or (column.unit if column.kind == "number" else column.kind)
    return f"{column.name} ({detail}{order})" if detail else column.name


def _describe_method(kind: type[Method], method: MethodSpec) -> str:
    """Runs no code of a user's."""
    if method.sha256 or method.name not in SHIPPED[kind]:
        return f"{method}, {'from a file' if method.sha256 else 'which this release lacks'}"
    return f"{method}: {SHIPPED[kind][method.name].__doc__}"


def _describe_defence(task: Task, spec: Spec) -> str:
    scores, screening = f"{'' if spec.is_scored else 'no '}scores", task.screening
    if isinstance(task.aggregation, Program) and spec.defence:
        return f"{scores}; {_describe_method(Defence, spec.defence)}"
    clip = screening.norm_multiple_max
    clipping = f"clipped at {clip:g} times the usual length" if clip else "not clipped"
    return f"{scores}, then the {screening.combination}, {clipping}"


def _describe_code(spec: Spec) -> str:
    names = {kind: method.name for kind, method in spec.methods.items()}
    if source := getattr(spec.network, "source", None):
        names["circuit"] = f"{source.function}, with {source.layers} layers,"
    files = (
        f"{names[kind]} from a file that you supply with --{kind}, whose SHA-256 is {digest.hex()}"
        for kind, digest in spec.own_code.items()
    )
    return "; ".join(files) or "none but bqfl's"


def _describe_training(task: Task, spec: Spec) -> Iterator[str]:
    yield f"batches of {spec.batch_size}, learning rate {spec.learning_rate:g}"
    if spec.trains_locally:
        steps, epochs = spec.local_steps, spec.local_epochs
        yield f"{steps} local steps" if steps else f"{epochs} local epochs"
    match task.aggregation:
        case Program(lines=lines):
            digest = sha256(encode(task.aggregation)).hex()[:8]
            yield f"then step {digest}, of {len(lines)} operations"
        case Adam(rate, share, beta1, beta2):
            yield f"Adam({beta1:g}, {beta2:g}) from {rate:g} down to {rate * share:g}"
        case Average():
            yield "averaged"
        case _:
            yield "each model is kept"
