"""Turns a task into data and a genesis. Nothing here writes to disk."""

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.members import PAY, Applicant, get_roles, make_member
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.ledger import genesis as rules
from bqfl.ledger.codec import encode, pack_vector, sha256
from bqfl.qnn.data import splits
from bqfl.qnn.data.published import NAMES, load_published
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.engine import circuits
from bqfl.qnn.spec import Convolutional, Inputs, Perceptron, Privacy, Quantum, Source, Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier

_PAPER_CLASS_COUNT = 8
_IMAGE_QUBITS = 8
_TABLE_QUBITS = range(4, 11)
_CIRCUIT_SIZE_MAX = 2**20  # layers times amplitudes
_DENSITY_QUBITS_MAX = 10


class TaskSetup:
    def __init__(self, task: TaskSettings) -> None:
        """`self.task` has every default filled in."""
        is_named = task.data.lower() in NAMES
        if is_named:
            dataset = load_published(task.data.lower(), task.classes or _PAPER_CLASS_COUNT)
        elif Path(task.data).exists():
            from bqfl.qnn.data.files import load_own

            dataset = load_own(Path(task.data), task.label, task.seed)
        else:
            raise UserError(f"{task.data} is no file or data set; try one of {', '.join(NAMES)}")
        self.dataset = dataset
        self.reference, self.train = splits.hold_out_reference(dataset.train, task.seed)
        wants_cycle = is_named or task.classes_per_worker != TaskSettings().classes_per_worker
        self.task = replace(
            task,
            classes=len(dataset.classes) if is_named else None,
            split=task.split or ("cycle" if wants_cycle else "iid"),
            qubits=task.qubits or _choose_qubits(dataset.train.inputs.shape[1:]),
        )
        path, _, self._function_name = task.circuit.rpartition(":")
        if not path and task.circuit not in circuits.SHIPPED:
            raise UserError(f"--circuit takes {', '.join(circuits.SHIPPED)} or FILE.py:FUNCTION")
        self.code = Path(path).read_bytes() if path else None

    def deal_shards(self, workers: Sequence[str] = ()) -> dict[str, Samples]:
        task, class_count = self.task, len(self.dataset.classes)
        match task.split:
            case "cycle":
                shards = splits.cycle(
                    self.train, class_count, task.workers, task.classes_per_worker
                )
            case "star":
                shards = splits.star(self.train, class_count, task.workers)
            case "dirichlet":
                shards = splits.dirichlet(self.train, task.workers, task.alpha, task.seed)
            case _:
                shards = splits.iid(self.train, task.workers, task.seed)
        named = dict(zip(workers or get_roles(task), shards, strict=False))
        if empty := [name for name, shard in named.items() if not len(shard.labels)]:
            raise UserError(
                f"the {task.split} split of {task.data} leaves {empty[0]} with no samples; "
                "use fewer --workers, or a more even split"
            )
        return named

    @functools.cached_property
    def spec(self) -> Spec:
        task = self.task
        assert task.qubits
        # Some updates are spent on blocks that do not train.
        releases = task.rounds + task.rounds // 20 + 3
        return Spec(
            task.strategy,
            self.dataset.classes,
            Inputs(task.qubits, task.encoding, task.antialias, self.dataset.columns),
            self._describe_network(task.qubits),
            task.batch_size,
            task.learning_rate,
            task.local_epochs,
            task.local_steps,
            is_scored=task.defence == "scores",
            density=task.density if task.strategy == "inf" else None,
            blur=task.blur,
            tolerance=self._get_tolerance(task.qubits),
            privacy=Privacy(task.epsilon, task.delta, releases) if task.epsilon else None,
        )

    @functools.cached_property
    def classifier(self) -> "Classifier":
        from bqfl.qnn.classifier import Classifier

        return Classifier(self.spec, self.reference, self.code)

    @functools.cached_property
    def plan(self) -> rules.Plan:
        task = self.task
        aggregations: dict[str, rules.Adam | rules.PerWorkerModels] = {
            "grad": rules.Adam(task.learning_rate, final_rate_share=0.05, beta1=0.8, beta2=0.99),
            "inf": rules.PerWorkerModels(),
        }
        ledger_task = rules.Task(
            task.rounds,
            task.seed,
            len(self.dataset.classes),
            aggregations.get(task.strategy, rules.Average()),
            _get_screening(task),
            PAY,
            self.reference.digest(),
            encode(self.spec),
        )
        return rules.Plan(ledger_task, pack_vector(self.classifier.initialise(task.seed)))

    def make_genesis(self, applicants: Iterable[Applicant]) -> rules.Genesis:
        ordered, plan = sorted(applicants), self.plan
        members = tuple(make_member(applicant, len(ordered)) for applicant in ordered)
        genesis = rules.Genesis(
            rules.CHAIN_FORMAT, members, self.task.byzantine, plan.task, plan.parameters
        )
        rules.check_genesis(genesis)
        return genesis

    def _get_tolerance(self, qubits: int) -> float:
        """A table's gradients have few directions, so a handful of samples can reverse them."""
        is_table = self.reference.inputs.ndim == 2
        return 3 * math.sqrt(2**qubits / len(self.reference.labels)) if is_table else 0.0

    def _describe_network(self, qubits: int) -> Quantum | Perceptron | Convolutional:
        task, class_count = self.task, len(self.dataset.classes)
        if task.network == "cnn":
            if self.reference.inputs.ndim != 3 or min(self.reference.inputs.shape[1:]) < 4:
                raise UserError(f"the CNN takes images, unlike {task.data}; use --network small")
            return Convolutional()
        if task.network == "small":  # as many parameters as the paper's circuit with an observable
            size = 3 * qubits * task.layers + (2**qubits + 1) * class_count
            return Perceptron(round(size / (2**qubits + 1 + class_count)))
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
        if task.strategy == "inf" and qubits > _DENSITY_QUBITS_MAX:
            raise UserError(
                f"inf fits densities on at most {_DENSITY_QUBITS_MAX} qubits; lower --qubits"
            )
        from bqfl.qnn.engine.tracing import trace_file, trace_shipped

        if self.code is None:
            circuit = trace_shipped(circuits.SHIPPED[task.circuit], qubits, task.layers)
            return Quantum(circuit, task.readout, task.freeze_circuit)
        path = task.circuit.rpartition(":")[0]
        circuit = trace_file(self.code, self._function_name, path, qubits, task.layers)
        source = Source(sha256(self.code), self._function_name, task.layers)
        return Quantum(circuit, task.readout, task.freeze_circuit, source)


def _choose_qubits(shape: tuple[int, ...]) -> int:
    if len(shape) == 2:
        return min(_IMAGE_QUBITS, max(2, (shape[0] * shape[1] - 1).bit_length()))
    return next((n for n in _TABLE_QUBITS if 2**n > 2 * shape[0]), _TABLE_QUBITS[-1])


def _get_screening(task: TaskSettings) -> rules.Screening:
    score_min, reputation_min = (-300, 100) if task.strategy == "grad" else (-150, -100)
    return rules.Screening(
        score_min,
        reputation_min,
        reputation_memory=8,
        norm_multiple_max=2.0 if task.defence == "scores" else None,
        weight_multiple_max=3,
        combination="mean" if task.defence in ("scores", "none") else task.defence,
    )
