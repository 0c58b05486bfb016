"""`bqfl.run` as a notebook calls it: on data in memory, watched, and interrupted."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest

import bqfl
from bqfl.launcher.local.progress import RunFollower
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.settings import check_settings
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.data.samples import Samples

pytestmark = [pytest.mark.xdist_group("notebook"), pytest.mark.filterwarnings("ignore:.*the model")]

ONE = {"workers": 1, "miners": 0, "layers": 1}


@pytest.fixture(scope="module")
def table():
    random, kinds = np.random.default_rng(0), np.arange(120) % 2
    size, weight = random.normal(2 * kinds, 1, (2, 120))
    return pd.DataFrame({"size": size, "weight": weight, "kind": np.array(["ant", "bee"])[kinds]})


def set_up(data, **settings):
    given = InMemory(data)
    return TaskSetup(resolve({"data": given.name, **ONE, **settings}), data=given)


def test_a_table_is_dealt_alike_from_memory_and_from_a_file(table, tmp_path):
    table.to_csv(path := tmp_path / "table.csv", index=False)
    filed = TaskSetup(resolve({"data": str(path), "label": "kind", **ONE}))
    whole, features = set_up(table, label="kind"), table.drop(columns="kind")
    assert whole.spec == set_up((features, table.kind)).spec == filed.spec
    for setup in whole, set_up((features, table.kind)), set_up((features.values, [*table.kind])):
        assert setup.reference.digest() == filed.reference.digest()
        assert setup.train.digest() == filed.train.digest()


def test_the_fingerprint_follows_the_values(table):
    name, rows, labels = InMemory(table).name, table.iloc[:, :2].to_numpy(), table.kind
    assert InMemory(table.astype({"kind": "category"}).set_axis(table.index + 7)).name == name
    assert InMemory((rows, labels)).name == InMemory((rows.tolist(), [*labels])).name
    others = [
        table,
        table.replace(table.weight[60], 0.5),
        table.replace("bee", "fly"),
        table.rename(columns={"size": "length"}),
        (rows, labels),
        (rows + np.eye(120, 2), labels),
        (rows, [*labels[::-1]]),
        (table.iloc[:, :2], labels),
        (table.iloc[:, :2], [*labels[::-1]]),
    ]
    assert len({InMemory(data).name for data in others}) == len(others)


def test_data_that_could_be_misread_is_refused(table, tmp_path):
    features = table.drop(columns="kind")
    for settings, complaint in (
        ({"data": features.values}, r"as \(X, y\)"),
        ({"data": (features[::-1], table.kind)}, "same index in different orders"),
        ({"data": (features, table.kind[1:])}, "120 samples and 119 labels"),
        ({"data": (features, table.kind), "label": "size"}, "drop label="),
        ({"data": (features.values, [*table.kind[1:], None])}, "row 120: the label is missing"),
        ({"data": table, "encoding": "half"}, "goes with images"),
    ):
        with pytest.raises(bqfl.ERRORS, match=complaint):
            bqfl.run(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_settings_may_be_numpys():
    plain = {"seed": 1, "rounds": 9, "blur": 0.1, "observe": True, "attack": ["noise:worker-0"]}
    given = np.int64(1), np.float64(9), np.float32(0.1), np.True_, np.array(plain["attack"])
    assert check_settings(dict(zip(plain, given, strict=True))) == check_settings(plain)
    with pytest.raises(bqfl.ERRORS, match="rounds"):
        check_settings({"rounds": np.float64(9.5)})


def test_a_run_on_a_dataframe_is_interrupted_resumed_and_carried_on(
    table, tmp_path, capsys, monkeypatch
):
    look, handler = RunFollower.look, signal.getsignal(signal.SIGINT)
    children, out = set(psutil.Process().children()), tmp_path / "run"

    def lose_an_interrupt(follower):
        """As Python does with one that falls in a finaliser."""
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return look(follower)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="to resume"):
        patch.setattr(RunFollower, "look", lose_an_interrupt)
        bqfl.run(out, data=table, label="kind", rounds=4, progress=False, **ONE)
    assert capsys.readouterr() == ("", "") and signal.getsignal(signal.SIGINT) is handler
    (stop := threading.Event()).set()
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(bqfl.run, out, stop=stop).result()
    assert set(psutil.Process().children()) <= children

    with pytest.raises(bqfl.ERRORS, match="holds another task"):
        bqfl.run(out, data=table[1:])
    assert bqfl.run(out, data=table.copy(), rounds=np.int64(6)).rounds == 6
    printed = capsys.readouterr()
    assert not printed.out and "round 6/6" in printed.err and "(guessing 50.00%)" in printed.err

    with pytest.raises(bqfl.ERRORS, match="give the data again"):
        bqfl.run(out, next_task=True, split="dirichlet")
    summary = bqfl.run(out, next_task=True, seed=1)
    first, second = (Samples.load(path) for path in out.glob("worker-0/**/shard.npz"))
    assert summary.task_number == 2 and first.digest() == second.digest()
    with bqfl.open_chain(out, np.int64(2)) as chain:
        assert chain.evaluate().accuracy == summary.accuracy
        labels = chain.predict(table[["weight", "size"]]).labels
        assert labels == chain.predict(table.values[:, :2]).labels
        assert chain.evaluate(table).accuracy == (table.kind == labels).mean()
