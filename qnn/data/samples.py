import hashlib
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.npy import Npz, explain_damage
from bqfl.qnn.data.schema import Column, Layout

_DIGEST_BLOCKS = 16  # so that no whole copy is made


class Samples(NamedTuple):
    """Inputs, raw or encoded, with a label for each."""

    inputs: Array
    labels: Array  # indices into the task's classes

    def take(self, selection: Array | slice) -> Self:
        return type(self)(self.inputs[selection], self.labels[selection])

    def digest(self) -> bytes:
        hasher = hashlib.sha256(repr(self.inputs.shape).encode())
        for block in np.array_split(self.inputs, _DIGEST_BLOCKS):
            hasher.update(np.ascontiguousarray(block, "<f4").data)
        hasher.update(self.labels.astype("<i4").tobytes())
        return hasher.digest()

    def save(self, target: Path | BinaryIO) -> None:
        np.savez(target, inputs=self.inputs, labels=self.labels)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls.parse(file, path)

    @classmethod
    def parse(cls, file: BinaryIO, origin: Path) -> Self:
        with explain_damage(origin, "restore it from a copy"):
            archive = Npz(file, origin)
            inputs, labels = archive.read("inputs"), archive.read("labels")
            is_numeric = inputs.dtype.kind in "biuf" and labels.dtype.kind in "iu"
            if not is_numeric or inputs.ndim < 2 or labels.shape != inputs.shape[:1]:
                raise ValueError("it does not hold samples with one label each")
        return cls(inputs, labels)


class Dataset(NamedTuple):
    """A task's data before it is dealt to the workers."""

    classes: tuple[str, ...]
    train: Samples
    test: Samples
    columns: tuple[str, ...] = ()
    schema: tuple[Column, ...] = ()  # one for each value of a sample, if it is a table's
    layout: Layout | None = None
    left_out: tuple[str, ...] = ()  # parts of the data that were not read, in words
    warnings: tuple[str, ...] = ()
    pixel_range: tuple[float, float] | None = None
