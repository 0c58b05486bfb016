"""The paper's figures, for one run or for several systems with several seeds each."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bqfl.launcher.research.delay import DelayModel
from bqfl.launcher.research.exhibits import Chart, Exhibit, Series, Table, summarise
from bqfl.launcher.research.record import RunRecord

Systems = Mapping[str, Sequence[RunRecord]]

_PHASES = ("training", "validation", "block generation", "commit", "communication")


def pool(mappings: Iterable[Mapping[Any, float]], scale: float = 1) -> Series:
    series = defaultdict(list)
    for mapping in mappings:
        for x, value in mapping.items():
            series[x].append(scale * value)
    return series


def describe_origin(systems: Systems) -> str:
    records = [record for each in systems.values() for record in each]
    origins = {"simulator" if record.is_simulated else "real processes" for record in records}
    seeds = max(map(len, systems.values()))
    spread = f" Mean and standard deviation of up to {seeds} seeds." if seeds > 1 else ""
    return f"Source: {' and '.join(sorted(origins))}.{spread}"


def _chart_each(
    systems: Systems,
    title: str,
    note: str,
    axes: tuple[str, str],
    pick: Callable[[RunRecord], Mapping[Any, float]],
    scale: float = 1,
) -> Chart:
    panels = {
        name: {"": series}
        for name, records in systems.items()
        if (series := pool(map(pick, records), scale))
    }
    return Chart(title, f"{note} {describe_origin(systems)}".strip(), *axes, panels)


def draw_learning(systems: Systems) -> Iterator[Exhibit]:
    yield Table(
        "Final accuracy",
        f"On the whole test set. {describe_origin(systems)}",
        ("system", "accuracy (%)", "rounds", "parameters"),
        [
            (
                name,
                summarise(r.accuracy for r in records),
                records[0].rounds,
                f"{records[0].parameter_count:,}",
            )
            for name, records in systems.items()
        ],
    )
    yield _chart_each(
        systems,
        "Test accuracy by round",
        "",
        ("round", "accuracy (%)"),
        lambda r: r.accuracies,
        100,
    )
    note = "As the workers report it; under differential privacy they report zero."
    yield _chart_each(
        systems, "Training loss by round", note, ("round", "loss"), lambda r: r.losses
    )
    note = (
        "Each worker's own last model, on the whole test set. With grad there is only the shared "
        "model, and it is tested on that worker's classes."
    )
    axes = "worker", "accuracy (%)"
    yield _chart_each(
        systems, "Test accuracy by worker", note, axes, lambda r: r.worker_accuracies, 100
    )


def draw_recall(record: RunRecord) -> Table:
    rows = [(name, summarise([recall])) for name, recall in record.recall.items()]
    balanced = statistics.fmean(record.recall.values())
    note = f"On the whole test set. Their mean, the balanced accuracy, is {balanced:.2%}."
    return Table("Recall by class", note, ("class", "recall (%)"), rows)


def draw_stake(systems: Systems) -> Iterator[Exhibit]:
    panels = {
        system: {name: pool(r.stakes.get(name, {}) for r in records) for name in records[0].stakes}
        for system, records in systems.items()
    }
    yield Chart("Stake by round", describe_origin(systems), "round", "stake", panels)
    system, records = max(systems.items(), key=lambda item: item[1][0].rounds)
    elections = {
        f"first {post}": {
            label: pool(
                ({n: pair[i] for n, pair in r.elections[post].items()} for r in records), 100
            )
            for i, label in enumerate(("elected", "share of stake"))
        }
        for post in records[0].elections
    }
    note = f"For {system}, over {records[0].rounds} blocks. {describe_origin({system: records})}"
    yield Chart("Elections and stake", note, "member", "share (%)", elections)


def draw_timings(systems: Systems, model: DelayModel) -> Iterator[Exhibit]:
    """Only for runs on real processes."""
    notes = {
        "block generation": "The miner's time to aggregate, build and sign a block.",
        "communication": "From the signing of an update until a peer holds it, by their clocks.",
    }
    for phase, note in notes.items():

        def pick(record: RunRecord, phase: str = phase) -> Mapping[int, float]:
            return record.timings.get(phase, {})

        yield _chart_each(systems, f"{phase.capitalize()} time", note, ("round", "ms"), pick, 1000)

    def get_median(record: RunRecord, phase: str) -> float:
        return statistics.median(record.timings.get(phase, {0: 0.0}).values())

    yield Table(
        "Measured time",
        "The median block, in milliseconds of wall time on a node, while all the nodes share one "
        f"machine's cores. Commit runs from proposal to decision. {describe_origin(systems)}",
        ("system", *_PHASES, "MB sent a block, by all"),
        [
            (
                name,
                *(summarise((get_median(r, phase) for r in records), 1000, 1) for phase in _PHASES),
                summarise((r.sent_bytes_per_block or 0 for r in records), 1e-6),
            )
            for name, records in systems.items()
        ],
    )
    rows = []
    for name, (record, *_) in systems.items():
        learning, is_quantum = get_median(record, "training"), record.task["network"] == "circuit"
        encoding = model.get_encoding_seconds(record.samples_per_round) * is_quantum
        measured_chain = sum(get_median(record, phase) for phase in _PHASES[1:])
        parts = learning, encoding, model.chain_seconds, learning + encoding + model.chain_seconds
        times = (f"{1000 * seconds:.1f}" for seconds in (*parts, measured_chain))
        rows.append((name, *times, f"{model.immersion:g}"))
    inputs = ", ".join(
        f"{key.replace('_', ' ')} {value:g}" for key, value in model._asdict().items()
    )
    yield Table(
        "The delay model of the paper",
        f"Milliseconds a round. Learning is measured, and these inputs are assumed: {inputs}.",
        (
            "system",
            "learning",
            "encoding, modelled",
            "chain, modelled",
            "total",
            "chain, measured",
            "E_meta",
        ),
        rows,
    )
