"""The named data sets: the bundled sample, and the full sets, downloaded, checked and cached."""

import gzip
import hashlib
import io
import logging
import os
import urllib.request
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.idx import parse_idx
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.errors import LearningError

log = logging.getLogger(__name__)

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_FILE_BYTES_MAX = 64 << 20  # packed or not; the largest unpacks to 45 MiB
_DIGITS = tuple("0123456789")
_GARMENTS = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
)


class Source(NamedTuple):
    """Where to download a named data set, and what it must hash to."""

    url: str
    classes: tuple[str, ...]
    digests: tuple[str, ...]  # SHA-256 of each of FILES, uncompressed, since mirrors recompress


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _DIGITS,
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _GARMENTS,
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}
SAMPLE = "mnist-sample"
NAMES = (SAMPLE, *SOURCES)


def load_published(name: str, class_count: int) -> Dataset:
    """The first `class_count` classes of a named set."""
    if name == SAMPLE:
        classes = _DIGITS[:8]
        with np.load(Path(__file__).with_name(f"{SAMPLE}.npz")) as bundled:
            arrays = [bundled[key] for key in ("x_train", "y_train", "x_test", "y_test")]
    else:
        source = SOURCES[name]
        classes = source.classes
        paths = [cache_folder() / name / file for file in FILES]
        arrays = [_fetch(*pair, source.url) for pair in zip(paths, source.digests, strict=True)]
    if class_count > len(classes):
        raise LearningError(f"{name} has {len(classes)} classes, not {class_count}; ask for fewer")
    train, test = Samples(*arrays[:2]), Samples(*arrays[2:])
    return Dataset(
        classes[:class_count],
        train.take(train.labels < class_count),
        test.take(test.labels < class_count),
    )


def cache_folder() -> Path:
    return Path(os.environ.get("BQFL_DATA_DIR") or platformdirs.user_cache_path("bqfl") / "data")


def _fetch(path: Path, digest: str, base_url: str) -> Array:
    if path.exists():
        return _checked(path.read_bytes(), digest, f"{path} is damaged", "delete it and run again")
    url = base_url + path.name
    cure = f"put {', '.join(FILES)} from {base_url} in {path.parent}, or set BQFL_DATA_DIR"
    log.info("downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            content = response.read(_FILE_BYTES_MAX)
    except (OSError, HTTPException) as error:
        raise LearningError(f"cannot download {url} ({error}); {cure}") from error
    array = _checked(content, digest, f"the download of {url} is damaged", cure)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)
    return array


def _checked(compressed: bytes, digest: str, problem: str, cure: str) -> Array:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(compressed)).read(_FILE_BYTES_MAX)
    except (OSError, EOFError, zlib.error) as error:
        raise LearningError(f"{problem} (truncated, or not gzip); {cure}") from error
    if hashlib.sha256(content).hexdigest() != digest:
        raise LearningError(f"{problem} (its SHA-256 is not the published one); {cure}")
    return parse_idx(content)
