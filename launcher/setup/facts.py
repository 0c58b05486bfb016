"""The settings that a genesis fixes, read back from it: the reverse of `TaskSetup`."""

from collections import Counter
from typing import Any

from bqfl.ledger.genesis import Genesis
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.engine.circuits import SHIPPED
from bqfl.qnn.spec import Perceptron, Quantum, Spec


def get_facts(genesis: Genesis) -> dict[str, Any]:
    """By the names of `Task`'s fields. None stands for a setting that was left unset."""
    spec, combination = get_spec(genesis.task), genesis.task.screening.combination
    roles = Counter(member.role for member in genesis.members)
    plain_defence = "scores" if spec.is_scored else "none"
    facts = get_model_facts(spec) | {
        "rounds": genesis.task.rounds,
        "workers": roles["worker"],
        "miners": roles["miner"],
        "byzantine": genesis.byzantine,
        "observe": roles["observer"] > 0,
        "batch_size": spec.batch_size,
        "learning_rate": spec.learning_rate,
        "local_epochs": spec.local_epochs,
        "local_steps": spec.local_steps,
        "defence": plain_defence if combination == "mean" else combination,
        "epsilon": spec.privacy and spec.privacy.epsilon,
        "seed": genesis.task.seed,
    }
    if isinstance(spec.network, Quantum):
        facts["freeze_circuit"] = spec.network.is_frozen
    if spec.density:
        facts["density"] = spec.density
    if spec.blur or spec.strategy == "grad":
        facts["blur"] = spec.blur
    if spec.privacy:
        facts["delta"] = spec.privacy.delta
    return facts


def get_model_facts(spec: Spec) -> dict[str, Any]:
    network = spec.network
    facts: dict[str, Any] = {
        "strategy": spec.strategy,
        "network": "small" if isinstance(network, Perceptron) else "cnn",
        "qubits": spec.inputs.qubits,
        "encoding": spec.inputs.encoding,
        "antialias": spec.inputs.antialias,
    }
    if isinstance(network, Quantum):
        facts.update(network="circuit", readout=network.readout)
        if network.source:
            facts["layers"] = network.source.layers
    return facts


def recognise_circuit(spec: Spec) -> dict[str, Any]:
    """`circuit` and `layers`, if the gates are those of a shipped circuit."""
    network = spec.network
    if not isinstance(network, Quantum) or network.source:
        return {}
    from bqfl.qnn.engine.tracing import trace_shipped

    qubits = network.circuit.qubits
    for name, function in SHIPPED.items():
        one, two = (trace_shipped(function, qubits, layers).angle_count for layers in (1, 2))
        layers = 1 + (network.circuit.angle_count - one) // (two - one)
        is_possible = 0 < layers <= len(network.circuit.gates)
        if is_possible and trace_shipped(function, qubits, layers) == network.circuit:
            return {"circuit": name, "layers": layers}
    return {}
