"""A table's schema is decided once, said aloud, and holds for every later file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from bqfl.launcher.api import open_chain
from bqfl.launcher.deploy.handover import open_task
from bqfl.launcher.deploy.invitations import load_invitation
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.deploy.task_words import describe_task
from bqfl.launcher.errors import ERRORS
from bqfl.ledger.codec import encode
from bqfl.ledger.errors import RuleError
from bqfl.qnn.data.samples import Samples
from tests.support.clusters import bqfl_here

SMALL = "--workers", 1, "--miners", 1, "--layers", 1, "--label", "ill", "--ignore", "odd one"
TABLE = pd.DataFrame(
    {
        "id": range(61),
        "weight": [np.nan, *np.random.default_rng(0).normal(70, 9, 60).round(1)],
        "city": ["Oslo", *["Oslo", "Köln", "Rome"] * 20],
        "odd one": 7,
        "ill": ["maybe", *["yes", "no"] * 30],
    }
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """(a run's folder, what `init` said)"""
    folder = tmp_path_factory.mktemp("tables")
    TABLE.to_csv(folder / "table.csv", index=False)
    return folder / "run", bqfl_here(
        "init", folder / "run", "--data", folder / "table.csv", *SMALL
    )[1]


def test_the_decisions_are_printed(made):
    assert made[1].splitlines()[:6] == [
        "read 61 samples, of which 12 are for testing",
        "  label: column 'ill', with classes maybe, no, yes",
        "  number features: weight",
        "  category features: city (3 levels)",
        "  gaps and rare categories, filled in: weight (1)",
        "  left out: column 'id' (an id); column 'odd one' (--ignore)",
    ]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_each_format_makes_the_same_task(made, tmp_path, monkeypatch, suffix):
    path = tmp_path / f"table.{suffix}"
    (TABLE.to_excel if suffix == "xlsx" else TABLE.to_parquet)(path, index=False)
    monkeypatch.setenv("BQFL_IGNORE", "'odd one'")  # as under Compose
    bqfl_here("init", tmp_path / "run", "--data", path, *SMALL[:-2])
    ours, theirs = (Party(run / "worker-0") for run in (made[0], tmp_path / "run"))
    assert ours.genesis.plan == theirs.genesis.plan
    assert ours.get_files(1).read_shard().digest() == theirs.get_files(1).read_shard().digest()


def test_later_files_are_read_by_the_schema(made, tmp_path):
    later = TABLE[TABLE.city == "Rome"]  # alone, it would number its one city 0
    later.iloc[:, ::-1].to_csv(path := tmp_path / "later.csv", index=False, sep=";", decimal=",")
    later.assign(city="Bern").to_csv(bare := tmp_path / "bare.csv", index=False, header=False)
    with open_chain(made[0]) as chain:
        assert chain.read(path).inputs.tolist() == [[weight, 2] for weight in later.weight]
        assert chain.evaluate(path).size == 20
        assert np.isfinite(chain.predict(bare).probabilities).all()
    assert len(json.loads(bqfl_here("predict", made[0], bare, "--json")[1])["predictions"]) == 20
    bqfl_here("init", tmp_path / "own", "--data", made[0].parent / "table.csv", *SMALL)
    bqfl_here("data", tmp_path / "own/worker-0", "--data", path)
    assert set(Samples.load(tmp_path / "own/worker-0/shard.npz").inputs[:, 1]) == {2}


def test_a_task_that_starts_from_a_model_keeps_its_levels(made, tmp_path):
    TABLE.replace("Köln", "Bern").to_csv(path := tmp_path / "other.csv", index=False)
    bqfl_here("init", tmp_path / "new", "--data", path, "--start-from", made[0], *SMALL[:4])
    with open_chain(made[0]) as old, open_chain(tmp_path / "new") as new:
        assert new.stored.spec.inputs.schema == old.stored.spec.inputs.schema
        assert np.array_equal(new.predict(TABLE).probabilities, old.predict(TABLE).probabilities)


def change(task, inputs=(), **fields):
    spec = replace(task.spec, inputs=replace(task.spec.inputs, **dict(inputs)), **fields)
    return replace(task.plan, task=replace(task.plan.task, learning=encode(spec)))


def test_a_task_from_another_party_must_be_sound(made):
    task = Party(made[0] / "worker-0").read_task(1)
    inputs, (weight, city), loss = task.spec.inputs, task.spec.inputs.schema, task.spec.loss
    scaling, first = inputs.scaling, inputs.scaling.features[0]

    def refuse(complaint, inputs=(), **fields):
        with pytest.raises(RuleError, match=complaint):
            open_task(change(task, inputs, **fields), task.pack_reference(), Path())

    open_task(task.plan, task.pack_reference(), Path())
    refuse("schema does not match", {"schema": (weight,)})
    refuse("schema does not match", {"layout": replace(inputs.layout, label="weight")})
    refuse("other levels", {"schema": (weight, replace(city, levels=("Oslo",)))})
    refuse("impossible levels", {"schema": (weight, replace(city, levels=("a", "A", "b")))})
    refuse("impossible levels", {"schema": (weight, replace(city, kind="number"))})
    twins = {"schema": (weight, replace(city, name="Weight")), "columns": ("weight", "Weight")}
    refuse("two columns of one name", twins | {"layout": None})
    for fault in (
        {"features": (replace(first, knots=np.frombuffer(first.knots)[::-1].tobytes()),)},
        {"features": (replace(first, gap_height=1e300),)},
        {"centre": np.full(2, np.nan).tobytes()},
        {"spread": bytes(16)},
    ):
        refuse("scaling does not match", {"scaling": replace(scaling, **fault)})
    for fault in {"class_sizes": (1e-300,) * 3}, {"class_sizes": (1e300,) * 3}, {"decay": 1e300}:
        refuse("loss is impossible", loss=replace(loss, **fault))
    refuse("loss is impossible", network=replace(task.spec.network, readout="z"))


def test_a_task_in_words_has_its_features_and_its_range_of_pixels(made):
    task = Party(made[0] / "worker-0").read_task(1)
    assert "features from 2 columns" in describe_task(task.plan.task)["scaling"]
    words = describe_task(change(task, {"pixel_range": (-1.5, 4095.0)}).task)
    assert "black at -1.5 and white at 4095" in words["scaling"]


def test_a_party_cannot_propose_its_own_rows_under_other_levels(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = "--data", made[0].parent / "table.csv"
    bqfl_here("card", "ada", "--address", "127.0.0.1:7401")
    bqfl_here("genesis", "ada/ada.card", "--out", "invitation", *table, *SMALL[4:])
    assert load_invitation(Path("invitation")).tasks[1].spec.loss.workers == 1

    own = TABLE[1:].assign(weight=TABLE.weight + 0.05).replace("Oslo", "Bern")
    own.to_csv("own.csv", index=False)
    bqfl_here("join", "ada", "invitation", "--data", "own.csv")
    with pytest.raises(ERRORS, match="10 of your own samples"):
        bqfl_here("task", "propose", "ada", "--out", "proposal", "--data", "own.csv", *SMALL[4:])


def test_ignore_needs_a_table(tmp_path):
    with pytest.raises(ERRORS, match=r"--ignore .* a table"):
        bqfl_here("init", tmp_path / "run", "--ignore", "id")
