"""The settings that a genesis fixes, read back from it: the reverse of `TaskSetup`."""

from collections import Counter
from typing import Any

from bqfl.ledger.genesis import Genesis
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.engine.circuits import SHIPPED
from bqfl.qnn.spec import Perceptron, Quantum


def get_facts(genesis: Genesis) -> dict[str, Any]:
    """By the names of `Task`'s fields. None stands for a setting that was left unset."""
    spec, combination = get_spec(genesis.task), genesis.task.screening.combination
    roles, network = Counter(member.role for member in genesis.members), spec.network
    plain_defence = "scores" if spec.is_scored else "none"
    facts: dict[str, Any] = {
        "strategy": spec.strategy,
        "rounds": genesis.task.rounds,
        "workers": roles["worker"],
        "miners": roles["miner"],
        "byzantine": genesis.byzantine,
        "observe": roles["observer"] > 0,
        "network": "small" if isinstance(network, Perceptron) else "cnn",
        "qubits": spec.inputs.qubits,
        "encoding": spec.inputs.encoding,
        "antialias": spec.inputs.antialias,
        "batch_size": spec.batch_size,
        "learning_rate": spec.learning_rate,
        "local_epochs": spec.local_epochs,
        "local_steps": spec.local_steps,
        "defence": plain_defence if combination == "mean" else combination,
        "epsilon": spec.privacy and spec.privacy.epsilon,
        "seed": genesis.task.seed,
    }
    if isinstance(network, Quantum):
        facts.update(network="circuit", readout=network.readout, freeze_circuit=network.is_frozen)
        if network.source:
            facts["layers"] = network.source.layers
    if spec.density:
        facts["density"] = spec.density
    if spec.blur or spec.strategy == "grad":
        facts["blur"] = spec.blur
    if spec.privacy:
        facts["delta"] = spec.privacy.delta
    return facts


def recognise_circuit(genesis: Genesis) -> dict[str, Any]:
    """`circuit` and `layers`, if the gates in genesis are those of a shipped circuit."""
    network = get_spec(genesis.task).network
    if not isinstance(network, Quantum) or network.source:
        return {}
    from bqfl.qnn.engine.tracing import trace_shipped

    qubits = network.circuit.qubits
    for name, function in SHIPPED.items():
        one, two = (trace_shipped(function, qubits, layers).angle_count for layers in (1, 2))
        layers = 1 + (network.circuit.angle_count - one) // (two - one)
        if trace_shipped(function, qubits, layers) == network.circuit:
            return {"circuit": name, "layers": layers}
    return {}
