"""The settings that a genesis fixes, read back from it: the reverse of `TaskSetup`."""

from collections import Counter
from typing import Any

from bqfl.ledger.genesis import Genesis
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.engine.circuits import SHIPPED
from bqfl.qnn.methods.base import Defence, Method, Strategy
from bqfl.qnn.methods.catalogue import load
from bqfl.qnn.spec import MethodSpec, Perceptron, Quantum, Spec


def get_facts(genesis: Genesis) -> dict[str, Any]:
    """By the names of `Task`'s fields. None stands for a setting that was left unset."""
    spec, combination = get_spec(genesis.task), genesis.task.screening.combination
    roles = Counter(member.role for member in genesis.members)
    facts = get_model_facts(spec) | {
        "rounds": genesis.task.rounds,
        "workers": roles["worker"],
        "miners": roles["miner"],
        "byzantine": genesis.byzantine,
        "observe": roles["observer"] > 0,
        "batch_size": spec.batch_size,
        "learning_rate": spec.learning_rate,
        "local_steps": spec.local_steps,
        "defence": _name(Defence, spec.methods["defence"])
        if combination == "mean"
        else combination,
        "epsilon": spec.privacy and spec.privacy.epsilon,
        "seed": genesis.task.seed,
    }
    if isinstance(spec.network, Quantum):
        facts["freeze_circuit"] = spec.network.is_frozen
    if spec.local_epochs:
        facts["local_epochs"] = spec.local_epochs
    if spec.density:
        facts["density"] = spec.density
    if spec.blur or spec.strategy not in ("avg", "inf", "classical"):  # 0.2.0's ignored --blur
        facts["blur"] = spec.blur
    if spec.privacy:
        facts["delta"] = spec.privacy.delta
    return facts


def get_model_facts(spec: Spec) -> dict[str, Any]:
    network = spec.network
    facts: dict[str, Any] = {
        "strategy": _name(Strategy, spec.methods["strategy"]),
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


def _name(kind: type[Method], method: MethodSpec) -> str:
    """As a user would give it. An own method's file is named as a home has it."""
    if method.sha256:
        return f"{kind.__name__.lower()}.py:{method}"
    usual = load(kind, MethodSpec(method.name), None).spec.settings
    return str(
        MethodSpec(method.name, {k: v for k, v in method.settings.items() if v != usual.get(k)})
    )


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
