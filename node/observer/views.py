"""What the observer says of the chain as it is now, and of the circuit."""

from typing import Any

from msgspec.structs import asdict

from bqfl.node.observer.follower import ChainFollower, Tip
from bqfl.node.observer.schemas import ChainView, GuessingView, MemberView
from bqfl.node.status.explorer import describe_task
from bqfl.node.status.report import describe_wait, read_report
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.form import Form
from bqfl.qnn.spec import Quantum, Rotation, Spec

_GATES_SHOWN_MAX = 400


def describe_chain(follower: ChainFollower) -> ChainView:
    tip, report = follower.tip, read_report(follower.home)
    chain, scores = tip.chain, tip.curve.scores
    return ChainView(
        task=chain.state.task_number,
        height=chain.state.height,
        first_height=report.first_height,
        lacks=tip.lacks,
        model_hash=chain.model_hash.hex(),
        round=chain.state.round,
        rounds=chain.task.rounds,
        finished=chain.is_finished,
        accuracy=scores.accuracy if scores else None,
        balanced_accuracy=scores.balanced_accuracy if scores else None,
        recall=scores.recall if scores else {},
        guessing=GuessingView(**asdict(scores.guessing)) if scores else None,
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
                lacks=report.peers_lack.get(name, ""),
            )
            for name, member in chain.members.items()
        ],
        block=tip.block,
    )


def describe_current_task(tip: Tip) -> dict[str, Any]:
    chain, model, spec = tip.chain, tip.model, get_spec(tip.chain.task)
    return describe_task(chain.task, chain.plan.parameters) | {
        "task": chain.state.task_number,
        "began_at": chain.state.task_began_at,
        "lacks": tip.lacks,
        "input_shape": model and model.reference.inputs.shape[1:],
        "pixel_range": spec.inputs.pixel_range,
        "columns": spec.inputs.columns,
        "schema": model and _describe_schema(model.form),
        "example": model and model.example,
        "tested_on": model and model.test_name,
        "circuit": _describe_circuit(spec),
    }


def _describe_schema(form: Form) -> list[dict[str, Any]]:
    return [] if form.images else [asdict(column) for column in form.get_schema()]


def _describe_circuit(spec: Spec) -> dict[str, Any] | None:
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
