import gzip

import numpy as np
import pytest
from PIL import Image

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.data.files import read_file
from bqfl.qnn.data.raw import to_samples
from bqfl.qnn.errors import LearningError
from tests.learning.test_data import to_idx

ROWS = [(f"{index + 0.5}", f"{index % 4}", ["ash", "elm"][index % 2]) for index in range(20)]
CLEAN = "height,rings,kind\n" + "".join(",".join(row) + "\n" for row in ROWS)
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 28, 28), dtype=np.uint8)


def write(tmp_path, text):
    (tmp_path / "trees.csv").write_text(text, "utf-8", newline="")
    return tmp_path / "trees.csv"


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


def test_an_array_may_have_gaps_but_no_infinity(tmp_path):
    np.savez(tmp_path / "own.npz", x=[[np.nan], [np.inf]], y=[0, 1])
    with pytest.raises(LearningError, match="row 2: a value is missing or infinite"):
        read_file(tmp_path / "own.npz", None)


@pytest.mark.parametrize(
    ("features", "given", "qubits"), [(3, None, 7), (30, None, 7), (784, None, 8), (784, 5, 5)]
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
    with pytest.raises(UserError, match=r"leaves worker-\d+ with no samples"):
        TaskSetup(resolve({"data": str(write(tmp_path, CLEAN)), "workers": 30})).deal_shards()
