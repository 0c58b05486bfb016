import hashlib
import math
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from qnn.arrays import Array
from qnn.errors import LearningError

_GLANCE_MAX = 2000


class Samples(NamedTuple):
    inputs: Array
    labels: Array  # indices into the task's classes

    def take(self, selection: Array | slice) -> Self:
        return type(self)(self.inputs[selection], self.labels[selection])

    def glance(self) -> Self:
        """Evenly spaced samples, few enough to test a model on while it trains."""
        return self.take(slice(None, None, math.ceil(len(self.labels) / _GLANCE_MAX)))

    def digest(self) -> bytes:
        hasher = hashlib.sha256(repr(self.inputs.shape).encode())
        hasher.update(np.ascontiguousarray(self.inputs, "<f4").data)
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
        try:
            with np.load(file) as arrays:
                return cls(arrays["inputs"], arrays["labels"])
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise LearningError(f"{origin} is damaged ({error}); restore it from a copy") from error


class Dataset(NamedTuple):
    classes: tuple[str, ...]
    train: Samples
    test: Samples
    columns: tuple[str, ...] = ()
