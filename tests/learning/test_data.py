import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest

from bqfl.qnn.data import published
from bqfl.qnn.data.splits import cycle, dirichlet, hold_out_reference, iid, star
from bqfl.qnn.errors import LearningError


def to_idx(array):
    return (
        struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
    )


@pytest.fixture(scope="module")
def sample():
    return published.load_published("mnist-sample", 8)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Stands in for MNIST's home, on loopback, with 20 images."""
    served = tmp_path / "served"
    served.mkdir()
    labels = np.arange(20, dtype=np.uint8) % 10
    contents = [to_idx(np.tile(labels[:, None, None], (1, 28, 28))), to_idx(labels)] * 2
    for name, content in zip(published.FILES, contents, strict=True):
        (served / name).write_bytes(gzip.compress(content))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        source = published.SOURCES["mnist"]._replace(
            url=f"http://127.0.0.1:{server.server_port}/",
            digests=tuple(hashlib.sha256(content).hexdigest() for content in contents),
        )
        monkeypatch.setitem(published.SOURCES, "mnist", source)
        monkeypatch.setenv("BQFL_DATA_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def test_the_bundled_sample(sample):
    assert sample.train.inputs.shape == (10_000, 28, 28)
    assert np.bincount(sample.test.labels).tolist() == [250] * 8


def test_a_download_is_cached(mirror):
    assert published.load_published("mnist", 8).train.labels.tolist() == [*range(8)] * 2
    for file in mirror.iterdir():
        file.unlink()
    assert len(published.load_published("mnist", 10).test.inputs) == 20


def test_a_failed_download_says_where_to_put_the_files(mirror, tmp_path):
    (mirror / published.FILES[0]).unlink()
    with pytest.raises(LearningError, match=f"put train-images.* in {tmp_path}/cache/mnist"):
        published.load_published("mnist", 8)


def test_a_wrong_download_is_not_cached(mirror, tmp_path):
    (mirror / published.FILES[0]).write_bytes(gzip.compress(b"something else"))
    with pytest.raises(LearningError, match="SHA-256"):
        published.load_published("mnist", 8)
    assert not (tmp_path / "cache").exists()


def test_a_truncated_file_is_named_and_left_alone(mirror, tmp_path):
    published.load_published("mnist", 8)
    path = tmp_path / "cache/mnist" / published.FILES[2]
    path.write_bytes(truncated := path.read_bytes()[:-9])
    with pytest.raises(LearningError, match=f"{path} is damaged .truncated"):
        published.load_published("mnist", 8)
    assert path.read_bytes() == truncated


def test_the_reference_set_is_kept_out_of_every_shard(sample):
    reference, rest = hold_out_reference(sample.train, seed=0)
    shards = cycle(rest, 8, workers=7, classes_each=3)
    assert np.bincount(reference.labels).tolist() == [64] * 8
    assert [set(shards[i].labels) for i in (0, 6)] == [{0, 1, 2}, {6, 7, 0}]
    assert len(shards[0].labels) == 3 * (1250 - 64)
    private = {image.tobytes() for shard in shards for image in shard.inputs}
    assert private.isdisjoint(image.tobytes() for image in reference.inputs)


def test_a_split_that_leaves_a_class_untrained_is_refused(sample):
    with pytest.raises(LearningError, match="--classes-per-worker 6 or more"):
        cycle(sample.train, 8, workers=3, classes_each=2)


def test_the_other_splits(sample):
    assert [set(shard.labels) for shard in star(sample.train, 8, 7)] == [
        {0, i} for i in range(1, 8)
    ]
    even, uneven = iid(sample.train, 7, seed=0), dirichlet(sample.train, 7, alpha=0.1, seed=0)
    for shards, (low, high) in ((even, (0.1, 0.2)), (uneven, (0.4, 1))):
        counts = np.array([np.bincount(shard.labels, minlength=8) for shard in shards])
        assert counts.sum(axis=0).tolist() == [1250] * 8
        assert low < (counts.max(axis=0) / 1250).mean() < high
