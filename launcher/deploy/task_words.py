"""A task in plain words. Each of its settings is in one line, so none can change unseen."""

from collections.abc import Iterator

from bqfl.ledger.codec import encode, sha256
from bqfl.ledger.genesis import Adam, Average, Task
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.raw import spell
from bqfl.qnn.spec import Convolutional, Perceptron, Spec

_STRATEGIES = {
    "grad": "workers send gradients",
    "avg": "workers train alone, then send parameters",
    "classical": "workers train alone, then send parameters",
    "inf": "each worker sends its own model, and a density of its samples",
}
_READOUTS = {"trained": "a trained observable", "z": "each <Z>", "sample": "the first outcomes"}


def describe_task(task: Task) -> dict[str, str]:
    """Another party chose the names in it, so they are stripped of what a terminal would obey."""
    spec, screening = get_spec(task), task.screening
    clip = screening.norm_multiple_max
    lines = {
        "classes": ", ".join(spec.classes),
        "columns": ", ".join(spec.inputs.columns) or "not named",
        "inputs": f"{spec.inputs.qubits} qubits, {spec.inputs.encoding} encoding, "
        f"{'with' if spec.inputs.antialias else 'no'} antialiasing",
        "scaling": f"an earlier model's, hash {sha256(encode(scaling)).hex()[:8]}"
        if (scaling := spec.inputs.scaling)
        else "by the shared samples",
        "shared samples": f"hash {task.reference_hash.hex()[:16]}",
        "network": describe_network(spec),
        "code to run": _describe_code(spec),
        "strategy": f"{spec.strategy}: {_STRATEGIES[spec.strategy]}"
        + (f" ({spec.density})" if spec.density else ""),
        "rounds": str(task.rounds),
        "training": ", ".join(_describe_training(task, spec)),
        "privacy": describe_privacy(spec),
        "defence": f"{'' if spec.is_scored else 'no '}scores, then the {screening.combination}"
        f", {f'clipped at {clip:g} times the usual length' if clip else 'not clipped'}",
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


def _describe_code(spec: Spec) -> str:
    if source := getattr(spec.network, "source", None):
        return (
            f"{source.function}, with {source.layers} layers, from a file that you supply, whose "
            f"SHA-256 is {source.sha256.hex()}"
        )
    return "none but bqfl's"


def _describe_training(task: Task, spec: Spec) -> Iterator[str]:
    yield f"batches of {spec.batch_size}, learning rate {spec.learning_rate:g}"
    if spec.strategy != "grad":
        steps, epochs = spec.local_steps, spec.local_epochs
        yield f"{steps} local steps" if steps else f"{epochs} local epochs"
    match task.aggregation:
        case Adam(rate, share, beta1, beta2):
            yield f"Adam({beta1:g}, {beta2:g}) from {rate:g} down to {rate * share:g}"
        case Average():
            yield "averaged"
        case _:
            yield "each model is kept"
