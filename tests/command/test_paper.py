"""The `paper` experiment's plan, and its verdicts on made-up results."""

import pytest

from bqfl.launcher.research.exhibits import Table
from bqfl.launcher.research.experiments.claims import AVG, CLASSICAL, INF, SYSTEMS
from bqfl.launcher.research.experiments.paper import plan_paper, show_paper
from bqfl.launcher.research.experiments.sweep import Sweep
from bqfl.launcher.research.record import RunRecord

# Results just as the paper describes them. Accuracies are for m = 2 to 7.
AS_CLAIMED = {
    AVG: {"accuracies": [30, 50, 60, 70, 80, 80], "losses": [1, 0.2, 0.2, 0.2], "gain": 100},
    INF: {"accuracies": [90, 91, 92, 92, 91, 90], "losses": [1, 0.3, 0.2, 0.2], "gain": 102},
    CLASSICAL: {"accuracies": [88, 92, 95, 97, 96.8, 98], "losses": [1, 0.6, 0.3, 0.1], "gain": 98},
}
SECONDS = {
    AVG: {"training": 1, "communication": 0.1, "block generation": 0.01},
    INF: {"training": 1, "communication": 0.9, "block generation": 0.015},
    CLASSICAL: {"training": 9, "communication": 0.5, "block generation": 0.2},
}


def make_record(trial, changes):
    system = trial.label.partition(",")[0] if trial.label != "grad" else AVG
    made = AS_CLAIMED[system] | SECONDS[system] | changes.get(system, {})
    return RunRecord(
        task={"classes_per_worker": 2, "local_steps": 0, "batch_size": 1} | trial.settings,
        rounds=4,
        accuracy=made["accuracies"][trial.task.classes_per_worker - 2] / 100,
        losses=dict(enumerate(made["losses"], 1)),
        stakes={"worker-0": {1: 1000, 4: 1000 + made["gain"]}},
        refused_shares={"worker-0": 0},
        timings={phase: {1: made[phase]} for phase in SECONDS[system]},
    )


def get_failed_claims(changes, is_quick=False):
    sweep = Sweep(range(2), is_quick)
    results = [(trial, make_record(trial, changes)) for trial in plan_paper(sweep)]
    table, *_ = show_paper(results, sweep)
    assert isinstance(table, Table) and len(table.rows) == 11
    return [claim for claim, _, _, verdict in table.rows if verdict != "held"]


@pytest.mark.parametrize("is_quick", [True, False])
def test_results_like_the_papers_hold_every_claim(is_quick):
    assert not get_failed_claims({}, is_quick)


@pytest.mark.parametrize(
    ("claim", "system", "change"),
    [
        ("faster than classical", INF, {"training": 8}),
        ("longest to communicate", INF, {"communication": 0.55}),
        ("communicates faster", AVG, {"communication": 0.45}),
        ("longest to generate", CLASSICAL, {"block generation": 0.016}),
        ("take alike", INF, {"block generation": 0.05}),
        ("best test accuracy", INF, {"accuracies": [97] * 6}),
        ("improves as m grows", CLASSICAL, {"accuracies": [97] * 6}),
        ("improves as m grows", CLASSICAL, {"accuracies": [90, 98, 92, 98, 98, 98]}),
        ("ends low", AVG, {"accuracies": [60] * 6}),
        ("little affected", INF, {"accuracies": [90, 90, 80, 90, 90, 90]}),
        ("converge faster", AVG, {"losses": [1, 0.9, 0.8, 0.1]}),
        ("Stake grows alike", INF, {"gain": 60}),
    ],
)
def test_each_claim_can_fail(claim, system, change):
    (failed,) = get_failed_claims({system: change})
    assert claim in failed


@pytest.mark.parametrize("is_quick", [True, False])
@pytest.mark.parametrize("group", ["timings", "curves", "m"])
def test_the_three_systems_get_one_budget_and_no_blur(group, is_quick):
    trials = [t for t in plan_paper(Sweep(range(1), is_quick)) if t.group == group]
    tasks = {t.label.partition(",")[0]: t.task for t in trials if t.label != "grad"}
    assert tuple(tasks) == SYSTEMS
    budgets = {(t.rounds, t.local_steps, t.batch_size, t.blur) for t in tasks.values()}
    ((_, steps, batch_size, blur),) = budgets
    assert steps > 0 and (batch_size, blur) == (128, 0)
