"""Finds the images or arrays at a path, and the test set that comes with them."""

from pathlib import Path

import numpy as np

from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.array_files import find_idx, read_idx_pair, read_npz, read_numpy
from bqfl.qnn.data.images import SUFFIXES, read_image
from bqfl.qnn.data.raw import Raw, spell
from bqfl.qnn.errors import LearningError

_IMAGE_SHAPE = (28, 28)


def holds_arrays(path: Path) -> bool:
    """Whatever else a path holds is taken for a table."""
    suffixes = (".npy", ".npz", ".idx", *SUFFIXES)
    return path.is_dir() or path.suffix.lower() in suffixes or "idx3" in path.name


def read_arrays(path: Path, shape: tuple[int, ...]) -> Raw:
    shape, suffix = shape if is_image(shape) else _IMAGE_SHAPE, path.suffix.lower()
    if path.is_dir():
        idx = find_idx(path, "train")
        return read_idx_pair(idx) if idx else _read_images(path, shape)
    if suffix in SUFFIXES:
        return Raw(path, read_image(path, shape)[None], None, (), lambda _: path.name)
    return read_numpy(path) if suffix in (".npy", ".npz") else read_idx_pair(path)


def read_test_part(path: Path) -> Raw | None:
    if path.is_dir() and (idx := find_idx(path, "t10k", "test")):
        return read_idx_pair(idx)
    return read_npz(path, ["x_test"], ["y_test"]) if path.suffix.lower() == ".npz" else None


def _read_images(folder: Path, shape: tuple[int, ...]) -> Raw:
    found = [path.relative_to(folder) for path in sorted(folder.rglob("*"))]
    files = [
        path
        for path in found
        if path.suffix.lower() in SUFFIXES and not any(p.startswith(".") for p in path.parts)
    ]
    if not files:
        raise LearningError(
            f"{folder} holds no images; give it one folder of images for each class"
        )
    images = np.array([read_image(folder / file, shape) for file in files])
    is_labelled = all(len(file.parts) > 1 for file in files)
    labels = [spell(file.parent.name) for file in files] if is_labelled else None
    others = sum((folder / path).is_file() for path in found) - len(files)
    left_out = (f"{others:,} hidden files, or files that are not images",) if others else ()
    return Raw(folder, images, labels, (), lambda index: str(files[index]), left_out=left_out)
