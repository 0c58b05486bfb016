"""Reads users' own data: a table, an .npz file, IDX files, an image or a folder of images."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from PIL import Image, ImageOps

from qnn.arrays import Array
from qnn.data.idx import parse_idx
from qnn.data.raw import Raw, conform, find_classes, resize, spell, to_pixels, to_samples
from qnn.data.samples import Dataset
from qnn.data.splits import hold_out
from qnn.data.tables import read_table
from qnn.errors import LearningError

FILE_BYTES_MAX = 1 << 30
IMAGE_SHAPE = (28, 28)

_TEST_SHARE = 0.2
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".tif", ".tiff", ".webp")
_INPUT_KEYS = ("x", "x_train", "inputs", "images", "features", "data")
_LABEL_KEYS = ("y", "y_train", "labels", "target")


def load_own(path: Path, label: str | None, seed: int) -> Dataset:
    """A fifth of each class is held out for testing, unless the data has a test set of its own."""
    raw = read_file(path, label)
    classes = find_classes(raw)
    train = to_samples(raw, classes)
    if own_test := _read_test_part(path):
        test = to_samples(conform(own_test, train.inputs.shape[1:], ()), classes)
    else:
        test, train = hold_out(train, _TEST_SHARE, np.inf, seed)
    return Dataset(classes, train, test, raw.columns)


def read_file(
    path: Path,
    label: str | None,
    shape: tuple[int, ...] = IMAGE_SHAPE,
    columns: Sequence[str] = (),
    is_labelled: bool = True,
) -> Raw:
    """`shape` and `columns` are the task's, if it exists already."""
    shape = shape if len(shape) == 2 else IMAGE_SHAPE
    suffix = path.suffix.lower()
    if not path.exists():
        raise LearningError(f"{path} does not exist; check the path")
    if path.is_dir():
        idx = _find_idx(path, "train")
        raw = _read_idx(idx) if idx else _read_images(path, shape)
    elif path.stat().st_size > FILE_BYTES_MAX:
        raise _too_large(path)
    elif suffix in (".npz", ".npy"):
        raw = _read_arrays(path, _INPUT_KEYS, _LABEL_KEYS)
    elif suffix in _IMAGE_SUFFIXES:
        raw = Raw(path, _read_image(path, shape)[None], None, (), lambda _: path.name)
    elif "idx3" in path.name or suffix == ".idx":
        raw = _read_idx(path)
    elif suffix in (".xls", ".xlsx", ".ods"):
        raise LearningError(f"{path} is a spreadsheet; save it as CSV UTF-8")
    else:
        return read_table(path, label, columns, is_labelled)
    if label is not None:
        raise LearningError(f"{path} is not a table, so it has no column {label!r}; drop --label")
    return raw


def _read_image(path: Path, shape: tuple[int, ...]) -> Array:
    """In grey, upright, and on white where it is transparent."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            flat = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise LearningError(f"{path} is not a readable image ({error}); replace it") from error
    return resize(flat.convert("L"), shape)


def _read_images(folder: Path, shape: tuple[int, ...]) -> Raw:
    found = [path.relative_to(folder) for path in sorted(folder.rglob("*"))]
    files = [
        path
        for path in found
        if path.suffix.lower() in _IMAGE_SUFFIXES and not any(p.startswith(".") for p in path.parts)
    ]
    if not files:
        raise LearningError(
            f"{folder} holds no images; give it one folder of images for each class"
        )
    images = np.array([_read_image(folder / file, shape) for file in files])
    is_labelled = all(len(file.parts) > 1 for file in files)
    labels = [spell(file.parent.name) for file in files] if is_labelled else None
    return Raw(folder, images, labels, (), lambda index: str(files[index]))


def _read_arrays(path: Path, input_keys: Sequence[str], label_keys: Sequence[str]) -> Raw:
    try:
        if path.suffix.lower() == ".npy":
            return check_arrays(path, np.load(path), None)
        if sum(entry.file_size for entry in _list_archive(path)) > 4 * FILE_BYTES_MAX:
            raise _too_large(path)
        with np.load(path) as arrays:
            names = {name.lower(): name for name in arrays}
            inputs, labels = (
                next((arrays[names[key]] for key in keys if key in names), None)
                for keys in (input_keys, label_keys)
            )
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise LearningError(f"cannot read {path} ({error}); save it again with np.savez") from error
    if inputs is None:
        raise LearningError(f"{path} holds {', '.join(names)}; call the samples x and the labels y")
    return check_arrays(path, inputs, labels)


def _list_archive(path: Path) -> list[ZipInfo]:
    with ZipFile(path) as archive:
        return archive.infolist()


def check_arrays(path: Path | str, inputs: Array, labels: Array | None) -> Raw:
    if inputs.ndim == 4 and inputs.shape[-1] in (1, 3):
        inputs = inputs.mean(axis=-1)
    if inputs.ndim not in (2, 3) or inputs.dtype.kind not in "biuf" or not inputs.size:
        raise LearningError(
            f"{path} holds {inputs.dtype} of shape {inputs.shape}; "
            "give numbers, as [sample, feature] or [sample, height, width]"
        )
    if labels is not None and labels.size != len(inputs):
        raise LearningError(
            f"{path} has {len(inputs)} samples and {labels.size} labels; give one each"
        )
    is_sound = (np.abs(inputs) < 1e30).reshape(len(inputs), -1).all(axis=1)
    if labels is not None and labels.dtype.kind == "f":
        is_sound &= np.isfinite(labels.ravel())
    if not is_sound.all():
        raise LearningError(
            f"{path}, row {is_sound.argmin() + 1}: a value is missing or infinite; correct it"
        )
    inputs = to_pixels(inputs, path) if inputs.ndim == 3 else inputs.astype(float)
    return Raw(path, inputs, None if labels is None else [spell(label) for label in labels.ravel()])


def _find_idx(folder: Path, *parts: str) -> Path | None:
    return next(
        (path for part in parts for path in sorted(folder.glob(f"*{part}-images*idx3*"))), None
    )


def _read_idx(path: Path) -> Raw:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    has_labels = labels != path and labels.exists()
    return check_arrays(
        path, _read_idx_array(path), _read_idx_array(labels) if has_labels else None
    )


def _read_idx_array(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(FILE_BYTES_MAX + 1)
        if len(content) > FILE_BYTES_MAX:
            raise _too_large(path)
        return parse_idx(content)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise LearningError(f"{path} is damaged ({error}); restore it from a copy") from error


def _read_test_part(path: Path) -> Raw | None:
    if path.is_dir() and (idx := _find_idx(path, "t10k", "test")):
        return _read_idx(idx)
    if path.suffix.lower() == ".npz" and "x_test.npy" in (
        e.filename.lower() for e in _list_archive(path)
    ):
        return _read_arrays(path, ["x_test"], ["y_test"])
    return None


def _too_large(path: Path) -> LearningError:
    return LearningError(
        f"{path} is larger than {FILE_BYTES_MAX >> 30} GiB; give each worker a part"
    )
