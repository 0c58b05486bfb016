import gzip

import numpy as np
import pytest
from PIL import Image

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.data.files import load_own, read_file
from bqfl.qnn.data.raw import conform, to_samples
from bqfl.qnn.errors import LearningError
from tests.learning.test_data import to_idx

ROWS = [(f"{index + 0.5}", f"{index % 4}", ["ash", "elm"][index % 2]) for index in range(20)]
CLEAN = "height,rings,kind\n" + "".join(",".join(row) + "\n" for row in ROWS)
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 28, 28), dtype=np.uint8)


def write(tmp_path, text):
    (tmp_path / "trees.csv").write_text(text, "utf-8", newline="")
    return tmp_path / "trees.csv"


def read(tmp_path, text, label=None):
    raw = read_file(write(tmp_path, text), label, (2,), ("height", "rings"))
    return to_samples(conform(raw, (2,), ("height", "rings")), ("ash", "elm"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").upper(),
        "Trees of 2026,,\n\n" + CLEAN.replace("\n5.5", "\n,,\n\n5.5") + "\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.partition("\n")[2],
        "rings,height,kind\nyears,m,name\n" + "".join(f"{b},{a},{c}\n" for a, b, c in ROWS),
        "rings,height,kind\nyears,m,\n" + "".join(f"{b},{a},{c}\n" for a, b, c in ROWS),
        "kind,rings,height\n" + "".join(",".join(row[::-1]) + "\n" for row in ROWS),
        ",height,rings,kind\n" + "".join(f"{i},{','.join(row)}\n" for i, row in enumerate(ROWS)),
    ],
    ids=[
        "windows",
        "european",
        "tabs",
        "shouted",
        "title",
        "padded",
        "bare",
        "units",
        "label without a unit",
        "reordered",
        "index",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    inputs, labels = read(tmp_path, text)
    assert inputs.tolist() == [[index + 0.5, index % 4] for index in range(20)]
    assert labels.tolist() == [0, 1] * 10


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (CLEAN.replace("3.5,3", "3.5,", 1), "line 5, column 'rings': the value is missing"),
        (CLEAN.replace("\n0.5,", "\nNaN,", 1), "line 2, column 'height': the value is missing"),
        (CLEAN.replace("3.5,3", "inf,3", 1), "line 5, column 'height'"),
        (CLEAN.replace("3.5,3", '"1,200",3', 1), "line 5, column 'height': '1,200'"),
        (CLEAN.replace("3.5,3,elm", "3.5,3,oak", 1), "line 5: 'oak' is not one of"),
        (CLEAN.replace("3.5,3,elm", "3.5,3,", 1), "line 5: the label is missing"),
        (CLEAN.replace("3.5,3,elm", "3.5,elm", 1), "line 5: 2 values where the table has 3"),
        (CLEAN.replace("3.5,3", "3_5,3", 1), "line 5, column 'height': '3_5'"),
        ("height;rings;kind\n0,5;9.258;ash\n1,5;1.100;elm\n", "line 2, .*'9.258' may be"),
        ("height;rings;kind\n7;950;ash\n8;9.258;elm\n", "line 3, .*'9.258' may be"),
        (CLEAN.replace("rings", "age"), "lacks the task's column 'rings'"),
        ("height,rings,kind\n", "no rows of numbers"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, complaint):
    with pytest.raises(LearningError, match=f"trees.csv.*{complaint}"):
        read(tmp_path, text)


@pytest.mark.parametrize("second", ["1.100;2.000", "0.5;7"])
def test_points_between_semicolons_can_be_decimal_marks(tmp_path, second):
    inputs, _ = read(tmp_path, f"height;rings;kind\n1.250;9.258;ash\n{second};elm\n")
    assert inputs[0].tolist() == [1.25, 9.258]


def test_a_label_column_is_not_guessed_among_numbers(tmp_path):
    path = write(tmp_path, CLEAN.replace("ash", "0").replace("elm", "1.0"))
    with pytest.raises(LearningError, match="give --label"):
        load_own(path, None, 0)
    assert load_own(path, "Kind", 0).classes == ("0", "1")


@pytest.mark.parametrize("form", ["npz", "idx", "folder"])
def test_images_in_each_form(tmp_path, form):
    labels = np.arange(12, dtype=np.uint8) // 6
    np.savez(tmp_path / "npz.npz", X=IMAGES / 255, y=labels)
    for name, array in (
        ("train-images-idx3-ubyte.gz", IMAGES),
        ("train-labels-idx1-ubyte.gz", labels),
    ):
        (tmp_path / "idx").mkdir(exist_ok=True)
        (tmp_path / "idx" / name).write_bytes(gzip.compress(to_idx(array)))
    for index, image in enumerate(IMAGES):
        (folder := tmp_path / "folder" / str(labels[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGB").save(folder / f"{index:02}.PNG")
        (folder / ".DS_Store").touch()
    samples = to_samples(read_file(next(tmp_path.glob(f"{form}*")), None), ("0", "1"))
    assert np.array_equal(samples.inputs, IMAGES) and np.array_equal(samples.labels, labels)


def test_a_nan_in_an_array_is_named(tmp_path):
    np.savez(tmp_path / "own.npz", x=[[1.0], [np.nan]], y=[0, 1])
    with pytest.raises(LearningError, match="row 2: a value is missing"):
        read_file(tmp_path / "own.npz", None)


@pytest.mark.parametrize(
    ("features", "given", "qubits"), [(3, None, 4), (30, None, 6), (784, None, 10), (784, 5, 5)]
)
def test_rows_become_unit_states_that_keep_their_length(tmp_path, features, given, qubits):
    rows = np.random.default_rng(0).normal(size=(60, features))
    rows[:, 0] = 7  # a constant column
    np.savez(tmp_path / "own.npz", x=rows, y=["a", "b", "c"] * 20)
    task_setup = TaskSetup(
        resolve({"data": str(tmp_path / "own.npz"), "layers": 1, "qubits": given})
    )
    centre = task_setup.reference.inputs.mean(axis=0)
    probes = np.array(
        [
            centre,
            centre + (rows[0] - centre),
            centre + 3 * (rows[0] - centre),
            0 * centre,
            1e29 + centre,
        ]
    )
    states = task_setup.classifier.encode(probes)
    assert states.shape == (5, 2**qubits)
    np.testing.assert_allclose(np.linalg.norm(states, axis=1), 1, atol=1e-5)
    assert states[0, -1] > states[1, -1] > states[2, -1] > 0


def test_an_empty_shard_is_named(tmp_path):
    with pytest.raises(UserError, match="leaves worker-12 with no samples"):
        TaskSetup(resolve({"data": str(write(tmp_path, CLEAN)), "workers": 13})).deal_shards()
