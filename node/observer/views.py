"""What the observer says of the chain as it is now, and of the circuit."""

from typing import Any

from bqfl.node.observer.follower import ChainFollower
from bqfl.node.observer.schemas import ChainView, MemberView
from bqfl.node.status.report import describe_wait, read_report
from bqfl.qnn.spec import Quantum, Rotation, Spec

_GATES_SHOWN_MAX = 400


def describe_chain(follower: ChainFollower) -> ChainView:
    (chain, _, block), report = follower.tip, read_report(follower.home)
    accuracies = (
        point.accuracy for point in reversed(follower.points) if point.accuracy is not None
    )
    return ChainView(
        height=chain.state.height,
        model_hash=chain.model_hash.hex(),
        round=chain.state.round,
        rounds=chain.genesis.task.rounds,
        finished=chain.is_finished,
        accuracy=next(accuracies, None),
        waiting=describe_wait(report.waiting_reason, report.waiting_for)
        if report.waiting_reason
        else "",
        members=[
            MemberView(
                name=name,
                role=member.role,
                up=report.links.get(name) == "up",
                stake=member.stake,
                reputation=chain.state.reputations.get(name),
            )
            for name, member in chain.members.items()
        ],
        block=block,
    )


def describe_circuit(spec: Spec) -> dict[str, Any] | None:
    if not isinstance(spec.network, Quantum):
        return None
    circuit = spec.network.circuit
    gates = [
        {
            "name": f"r{gate.pauli}" if isinstance(gate, Rotation) else gate.name,
            "qubits": gate.qubits,
        }
        for gate in circuit.gates[:_GATES_SHOWN_MAX]
    ]
    return {
        "qubits": circuit.qubits,
        "angles": circuit.angle_count,
        "gate_count": len(circuit.gates),
        "gates": gates,
    }
