"""Finds the images or arrays at a path, and the test set that comes with them."""

from collections.abc import Sequence
from pathlib import Path

from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.array_files import (
    find_idx,
    holds_npz_rows,
    read_idx_pair,
    read_npz_test,
    read_numpy,
)
from bqfl.qnn.data.folders import survey
from bqfl.qnn.data.images import SUFFIXES, read_images
from bqfl.qnn.data.pixels import ImageFormat, choose_format, fit_images
from bqfl.qnn.data.raw import Raw
from bqfl.qnn.errors import LearningError


def holds_arrays(path: Path) -> bool:
    """Whatever else a path holds is taken for a table."""
    suffixes = (".npy", ".npz", ".idx", *SUFFIXES)
    return path.is_dir() or path.suffix.lower() in suffixes or "idx3" in path.name


def holds_rows(path: Path) -> bool:
    """Whether it is a table, or an archive whose samples are rows. Only headers are read."""
    return not holds_arrays(path) or (path.suffix.lower() == ".npz" and holds_npz_rows(path))


def read_arrays(path: Path, form: ImageFormat | None, is_labelled: bool) -> Raw:
    """`form` is the task's, if it exists already and takes images."""
    if path.is_dir():
        idx = find_idx(path, "train")
        return (
            fit_arrays(read_idx_pair(idx), form) if idx else _read_folder(path, form, is_labelled)
        )
    if path.suffix.lower() in SUFFIXES:
        return _read_files(path.parent, [Path(path.name)], None, form)._replace(path=path)
    is_numpy = path.suffix.lower() in (".npy", ".npz")
    return fit_arrays(read_numpy(path) if is_numpy else read_idx_pair(path), form)


def read_test_part(path: Path, form: ImageFormat | None) -> Raw | None:
    """The labelled samples that the data sets aside for testing, if it does."""
    if not path.is_dir():
        raw = read_npz_test(path) if path.suffix.lower() == ".npz" else None
        return raw and fit_arrays(raw, form)
    if idx := find_idx(path, "t10k", "test"):
        return fit_arrays(read_idx_pair(idx), form)
    test = {} if find_idx(path, "train") else survey(path, form.classes if form else ()).test
    return _read_files(path, list(test), list(test.values()), form) if test else None


def _read_folder(path: Path, form: ImageFormat | None, is_labelled: bool) -> Raw:
    """Without labels, every image in it counts."""
    folder = survey(path, form.classes if form else ())
    if not is_labelled:
        return _read_files(path, folder.images, None, form)
    if not folder.train:
        raise LearningError(
            f"{path} has no classes to train on; put the images in one folder for each class, "
            "within train and test if you have those"
        )
    raw = _read_files(path, list(folder.train), list(folder.train.values()), form)
    return raw._replace(left_out=folder.left_out)


def _read_files(
    folder: Path, files: Sequence[Path], labels: Sequence[str] | None, form: ImageFormat | None
) -> Raw:
    images, form = read_images([folder / file for file in files], form)
    return Raw(folder, images, labels, locate=lambda i: str(files[i]), pixel_range=form.pixel_range)


def fit_arrays(raw: Raw, form: ImageFormat | None) -> Raw:
    """Gives images the task's format, or with none the one that suits them."""
    if not is_image(raw.inputs.shape[1:]):
        return raw
    form = form or choose_format(raw.inputs)
    inputs = fit_images(raw.inputs, form, raw.path, is_labelled=raw.labels is not None)
    return raw._replace(inputs=inputs, pixel_range=form.pixel_range)
