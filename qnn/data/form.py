"""What a task that exists asks of further samples."""

import math
from typing import NamedTuple, Self

from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.pixels import ImageFormat, PixelRange
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.data.schema import Column, Layout
from bqfl.qnn.spec import Spec


class Form(NamedTuple):
    """The shape of a sample, the classes, and for a table its columns."""

    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # none if the task's data did not name its features
    schema: tuple[Column, ...] = ()  # none for images, and in tasks from release 0.2.0
    layout: Layout | None = None
    pixel_range: PixelRange | None = None

    @classmethod
    def of(cls, spec: Spec, shape: tuple[int, ...]) -> Self:
        inputs = spec.inputs
        return cls(
            shape, spec.classes, inputs.columns, inputs.schema, inputs.layout, inputs.pixel_range
        )

    @property
    def images(self) -> ImageFormat | None:
        """None for a table's task."""
        shape = self.shape
        return ImageFormat(shape, self.pixel_range, self.classes) if is_image(shape) else None

    def make_dataset(self, train: Samples, test: Samples) -> Dataset:
        """Of samples that have this form."""
        return Dataset(
            self.classes,
            train,
            test,
            self.columns,
            self.schema,
            self.layout,
            pixel_range=self.pixel_range,
        )

    def get_schema(self) -> tuple[Column, ...]:
        """With none stated, each value of a sample is a number."""
        names = self.columns or map(str, range(1, math.prod(self.shape) + 1))
        return self.schema or tuple(map(Column, names))
