"""Finds the images in a folder, and from their paths their classes and their part of the data."""

import os
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bqfl.qnn.data.images import SUFFIXES
from bqfl.qnn.data.names import fold, spell
from bqfl.qnn.data.parts import Part, choose_test_part, recognise_part
from bqfl.qnn.errors import LearningError

_HIDDEN = (".", "__MACOSX", "@eaDir")  # the last two hold thumbnails and the like

Places = dict[Path, tuple[str, ...]]  # each image, and those of its folders that may be its class


class Folder(NamedTuple):
    """Paths are relative to the folder, and in order."""

    images: list[Path]
    train: dict[Path, str]  # the class of each
    test: dict[Path, str]
    left_out: tuple[str, ...]  # of neither, in words


def survey(folder: Path, classes: Sequence[str] = ()) -> Folder:
    """`classes` are the task's, if it exists already."""
    images, left_out = _walk(folder)
    if not images:
        raise LearningError(
            f"{folder} holds no images; give it one folder of images for each class"
        )
    parts = _split({image: image.parts[:-1] for image in images})
    train = _label(parts.pop("train", {}), classes)
    classes = classes or tuple(set(train.values()))
    held = {part: found for part in parts if (found := _label(parts[part], classes))}
    test = held.pop(part) if (part := choose_test_part(held)) else {}
    if unused := sum(map(len, held.values())):
        left_out.append(f"{unused:,} validation images")
    if strays := len(images) - len(train) - len(test) - unused:
        where = "the train and test folders' classes" if parts else "the folders of the classes"
        left_out.append(f"{strays:,} images outside {where}")
    return Folder(images, train, test, tuple(left_out))


def _walk(root: Path) -> tuple[list[Path], list[str]]:
    """Follows links, but reads no folder twice, and never climbs above the root."""
    images, left_out, other_count = [], [], 0
    seen, waiting = set(root.resolve().parents), deque([Path()])
    while waiting:
        folder = waiting.popleft()
        if (real := (root / folder).resolve()) in seen:
            left_out.append(f"{folder}, a link to a folder that is read already or lies above")
            continue
        seen.add(real)
        for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
            path = folder / entry.name
            if entry.name.startswith(_HIDDEN):
                other_count += 1
            elif entry.is_symlink() and not Path(entry).exists():
                left_out.append(f"{path}, a broken link")
            elif entry.is_dir():  # links wait, so that a folder goes by its own name
                (waiting.append if entry.is_symlink() else waiting.appendleft)(path)
            elif entry.is_file() and path.suffix.lower() in SUFFIXES:
                images.append(path)
            else:
                other_count += 1
    if other_count:
        left_out.append(f"{other_count:,} hidden files, or files that are not images")
    return sorted(images), left_out


def _split(places: Places) -> dict[Part, Places]:
    """By the first level of folders that names two parts, be it above the classes or within."""
    for level in range(max(map(len, places.values()))):
        names = {folders[level] for folders in places.values() if len(folders) > level}
        named = {name: part for name in names if (part := recognise_part(name))}
        if len(set(named.values())) < 2:
            continue
        parts: dict[Part, Places] = defaultdict(dict)
        for image, folders in places.items():
            if len(folders) > level and folders[level] in named:
                parts[named[folders[level]]][image] = folders[:level] + folders[level + 1 :]
        # Among other classes, `train` and `blood test` are classes too.
        if len(named) == len(names) or len(set(parts["train"].values())) > 1:
            return parts
    return {"train": places}


def _label(places: Places, classes: Sequence[str]) -> dict[Path, str]:
    """By the first level of folders that names one of the `classes`, or else that branches."""
    known, distinct = set(map(fold, classes)), set(places.values())
    levels = [
        {fold(folders[level]) for folders in distinct if len(folders) > level}
        for level in range(max(map(len, distinct), default=0))
    ]
    naming = [level for level, names in enumerate(levels) if names & known]
    branching = [level for level, names in enumerate(levels) if len(names) > 1]
    level = next(iter(naming + branching), max(0, len(levels) - 1))
    labels = {folders: spell(folders[level]) for folders in distinct if len(folders) > level}
    return {image: labels[folders] for image, folders in places.items() if folders in labels}
