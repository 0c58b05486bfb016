"""Turns a task into data and a genesis. Nothing here writes to disk."""

from collections.abc import Iterable
from typing import NamedTuple

from launcher.errors import UserError
from launcher.task import Task
from ledger import genesis as rules
from ledger.codec import encode, pack_vector
from ledger.keys import PublicKey
from ledger.members import Member, Role
from qnn import circuits
from qnn.data.published import NAMES, load_published
from qnn.data.samples import Dataset, Samples
from qnn.data.splits import cycle, hold_out_reference
from qnn.spec import Spec

_PAPER_CLASS_COUNT = 8
_PAY = rules.Pay(update=4, verdict=2, block=6, refusal_penalty=8)
_STAKE_MIN = 1000


class Applicant(NamedTuple):
    name: str
    role: Role
    signing_key: PublicKey
    link_key: PublicKey


class Data(NamedTuple):
    classes: tuple[str, ...]
    reference: Samples
    train: Samples  # without the reference set
    test: Samples


def load_dataset(name: str, class_count: int = _PAPER_CLASS_COUNT) -> Dataset:
    if name.lower() not in NAMES:
        raise UserError(f"there is no data set called {name}; use one of {', '.join(NAMES)}")
    return load_published(name.lower(), class_count)


def load_data(task: Task) -> Data:
    dataset = load_dataset(task.data)
    return Data(dataset.classes, *hold_out_reference(dataset.train, task.seed), dataset.test)


def deal_shards(task: Task, data: Data) -> list[Samples]:
    return cycle(data.train, len(data.classes), task.workers, task.classes_per_worker)


def get_first_stake(member_count: int) -> int:
    return max(_STAKE_MIN, rules.get_stake_min(_PAY, member_count))


def make_genesis(task: Task, data: Data, applicants: Iterable[Applicant]) -> rules.Genesis:
    from qnn.quantum import initial_parameters

    ordered = sorted(applicants)
    spec = make_spec(task, data.classes)
    parameters = initial_parameters(spec, task.seed)
    aggregation: rules.Adam | rules.Average
    if task.strategy == "grad":
        rates = ((len(parameters), task.learning_rate),)
        aggregation = rules.Adam(rates, final_rate_share=0.05, beta1=0.8, beta2=0.99)
        score_min, reputation_min = -300, 100
    else:
        aggregation, score_min, reputation_min = rules.Average(), -150, -100
    genesis = rules.Genesis(
        rules.CHAIN_FORMAT,
        tuple(Member(*applicant, get_first_stake(len(ordered))) for applicant in ordered),
        task.byzantine,
        rules.Task(
            task.rounds,
            task.seed,
            len(data.classes),
            aggregation,
            rules.Screening(
                score_min,
                reputation_min,
                reputation_memory=8,
                norm_multiple_max=3.0,
                weight_multiple_max=3,
            ),
            _PAY,
            data.reference.digest(),
            encode(spec),
        ),
        pack_vector(parameters),
    )
    rules.check_genesis(genesis)
    return genesis


def make_spec(task: Task, classes: tuple[str, ...]) -> Spec:
    _check_readout(task, len(classes))
    from qnn.tracing import trace  # the only place that needs tensorcircuit itself

    return Spec(
        task.strategy,
        classes,
        trace(circuits.paper, task.qubits, task.layers),
        task.encoding,
        task.antialias,
        task.readout,
        task.batch_size,
        task.learning_rate,
        task.local_epochs,
        task.local_steps,
    )


def _check_readout(task: Task, class_count: int) -> None:
    qubits_min = {"z": class_count, "sample": (class_count - 1).bit_length(), "trained": 1}
    if task.qubits < qubits_min[task.readout]:
        raise UserError(
            f"the {task.readout} readout needs {qubits_min[task.readout]} qubits for {class_count} "
            f"classes, not {task.qubits}; raise --qubits or use --readout trained"
        )
