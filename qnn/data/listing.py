"""Which files make up the data at a path, for those who copy or hash it."""

from pathlib import Path

from bqfl.qnn.data.array_files import find_idx, find_idx_labels
from bqfl.qnn.data.folders import survey


def list_files(path: Path) -> list[Path]:
    """Each lies within the folder that `path` is in."""
    if not path.is_dir():
        return [path, *filter(None, [find_idx_labels(path)])]
    train, test = find_idx(path, "train"), find_idx(path, "t10k", "test")
    images = [] if train else [path / image for image in survey(path).images]
    return images + [file for idx in (train, test) if idx for file in list_files(idx)]
