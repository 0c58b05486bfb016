"""The paper's delay model, against cases worked by hand."""

from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from bqfl.launcher.commands.research import report
from bqfl.launcher.research.delay import DelayModel
from bqfl.launcher.research.figures import tabulate_delays
from bqfl.launcher.research.record import RunRecord, count_samples

MODEL = DelayModel(
    gate_seconds=1e-7,
    block_seconds=0.2,
    latency_seconds=0.05,
    download_mbps=40,
    uplink_error_rate=0.1,
    vr_experience=0.5,
    vr_halving_seconds=2,
)


def get_row(model, qubits, training_seconds):
    timings = {"training": {1: 99, 2: training_seconds, 3: 0}}  # the median counts
    record = RunRecord(task={}, qubits=qubits, samples_per_round=5000, timings=timings)
    table = tabulate_delays({"system": [record]}, model)
    row = dict(zip(table.columns, *table.rows, strict=True))
    return [float(row[column]) for column in ("encoding, modelled", "total", "E_meta")]


def test_a_worked_case():
    # 5,000 inputs x 512 gates x 100 ns = 256 ms. With learning and the chain: 1,494 + 256 + 250.
    # 40 Mbps x 0.9 x 0.5 = 18, and two seconds halve that.
    assert get_row(MODEL, 8, 1.494) == [256, 2000, 9]
    # Four qubits have a sixteenth of the amplitudes, and six seconds leave a quarter.
    assert get_row(MODEL, 4, 5.734) == [16, 6000, 4.5]


def test_gates_may_be_given_but_a_classical_model_encodes_nothing():
    model = MODEL._replace(encoding_gates=100)
    assert get_row(model, 8, 0.7) == [50, 1000, 12]
    assert get_row(model, 0, 0.75) == [0, 1000, 12]


@pytest.mark.parametrize(
    ("steps", "shard", "count"), [(0, 300, 1500), (2, 300, 256), (4, 300, 428), (3, 50, 150)]
)
def test_the_inputs_of_a_round(steps, shard, count):
    spec = SimpleNamespace(trains_locally=True, local_epochs=5, local_steps=steps, batch_size=128)
    assert count_samples(spec, shard) == count


@pytest.mark.parametrize("option", ["--gate-seconds=nan", "--vr-halving-seconds=0"])
def test_an_input_with_no_meaning_is_refused(option):
    result = CliRunner().invoke(report, ["nowhere", option])
    assert result.exit_code == 2 and option.partition("=")[0] in result.output
