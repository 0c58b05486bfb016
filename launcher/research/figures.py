"""The paper's figures, for one run or for several systems with several seeds each."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bqfl.launcher.research.delay import DelayModel
from bqfl.launcher.research.exhibits import Chart, Exhibit, Series, Table, summarise
from bqfl.launcher.research.record import RunRecord

Systems = Mapping[str, Sequence[RunRecord]]

PHASES = ("training", "validation", "block generation", "commit", "communication")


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
    axes = "round", "accuracy (%)"
    yield _chart_each(systems, "Test accuracy by round", "", axes, lambda r: r.accuracies, 100)
    yield draw_loss(systems)
    yield draw_workers(systems, "the whole test set")


def draw_loss(systems: Systems) -> Chart:
    note = "As the workers report it; under differential privacy they report zero."
    axes = "round", "loss"
    return _chart_each(systems, "Training loss by round", note, axes, lambda r: r.losses)


def draw_workers(systems: Systems, samples: str) -> Chart:
    note = (
        f"Each worker's own last model, on {samples}. With grad there is only the shared "
        "model, and it is tested on that worker's classes."
    )
    axes = "worker", "accuracy (%)"
    return _chart_each(
        systems, "Test accuracy by worker", note, axes, lambda r: r.worker_accuracies, 100
    )


def draw_stake(systems: Systems) -> Iterator[Exhibit]:
    panels = {
        system: {name: pool(r.stakes.get(name, {}) for r in records) for name in records[0].stakes}
        for system, records in systems.items()
        if records[0].stakes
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
    blocks = records[0].election_count or records[0].rounds  # older records have no count
    note = f"For {system}, over {blocks} blocks. {describe_origin({system: records})}"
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

    yield _tabulate_timings(systems)
    yield tabulate_delays(systems, model)


def get_medians(records: Iterable[RunRecord], phase: str) -> list[float]:
    """Of the records that measured it."""
    return [statistics.median(r.timings[phase].values()) for r in records if phase in r.timings]


def _tabulate_timings(systems: Systems) -> Table:
    node = next(iter(systems.values()))[0].timed_node
    where = node or "a node, while all the nodes share one machine's cores"
    return Table(
        "Measured time",
        f"The median block, in milliseconds of wall time on {where}. Commit runs from proposal to "
        f"decision. {describe_origin(systems)}",
        ("system", *PHASES, f"MB sent a block, by {node or 'all'}"),
        [
            (
                name,
                *(summarise(get_medians(records, phase), 1000, 1) for phase in PHASES),
                summarise((r.sent_bytes_per_block or 0 for r in records), 1e-6),
            )
            for name, records in systems.items()
            if records[0].timings
        ],
    )


def tabulate_delays(systems: Systems, model: DelayModel) -> Table:
    rows = []
    for name, records in systems.items():
        if not (learning := get_medians(records, "training")):
            continue
        inputs, first = statistics.fmean(r.samples_per_round for r in records), records[0]
        delay = model.get_delay(statistics.fmean(learning), inputs, first.qubits)
        chain = sum(statistics.fmean(get_medians(records, phase) or [0]) for phase in PHASES[1:])
        rows.append(
            (
                name,
                f"{inputs:.0f}",
                f"{model.count_encoding_gates(first.qubits):.0f}",
                *(f"{1000 * seconds:.1f}" for seconds in (*delay, delay.total)),
                "-" if first.timed_node else f"{1000 * chain:.1f}",  # one node sees only a part
                f"{model.get_immersion(delay.total):.4g}",
            )
        )
    assumed = ", ".join(
        f"{key.replace('_', ' ')} {value:g}"
        for key, value in model._asdict().items()
        if value is not None
    )
    return Table(
        "The delay model of the paper",
        "Milliseconds a round. Learning is measured, with any circuit simulated. Encoding is "
        "inputs x gates x gate time. E_meta is download rate x (1 - uplink error rate) x VR "
        f"experience / (1 + total / halving time). These inputs are assumed: {assumed}.",
        (
            "system",
            "inputs",
            "gates an input",
            "learning",
            "encoding, modelled",
            "chain, modelled",
            "total",
            "chain, measured",
            "E_meta",
        ),
        rows,
    )
