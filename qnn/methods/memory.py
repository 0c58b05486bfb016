"""A worker's private state as bytes, which its store keeps through a crash."""

from typing import Any

import msgspec
import numpy as np

from bqfl.qnn.errors import LearningError

_FORMAT_2 = b"worker memory 2\n"
_Entries = dict[str, tuple[str, tuple[int, ...], bytes]]  # type, shape and values


def pack_memory(memory: dict[str, Any]) -> bytes:
    entries: _Entries = {}
    for name, value in memory.items():
        array = np.asarray(value)
        if not isinstance(name, str) or array.dtype.kind not in "biufc":
            raise LearningError(
                f"a worker's memory holds numbers and arrays by name, and {name!r} is a "
                f"{type(value).__name__}; store its parts one by one"
            )
        entries[name] = array.dtype.str, array.shape, array.tobytes()
    return _FORMAT_2 + msgspec.msgpack.encode(entries) if entries else b""


def unpack_memory(content: bytes, has_circuit: bool) -> dict[str, Any]:
    """Lone numbers come back as Python's, which do not turn float32 arrays into float64."""
    if not content.startswith(_FORMAT_2):
        return _unpack_format_1(content, has_circuit) if content else {}
    entries = msgspec.msgpack.decode(content[len(_FORMAT_2) :], type=_Entries)
    return {
        name: array.reshape(shape).copy() if shape else array.item()
        for name, (dtype, shape, values) in entries.items()
        for array in [np.frombuffer(values, dtype)]
    }


def _unpack_format_1(content: bytes, has_circuit: bool) -> dict[str, Any]:
    """Of release 0.2.0: `inf`'s circuit, then the count of Adam's steps, and its two moments."""
    vector = "<f4", (len(content) - 4) // 4 // (2 + has_circuit)
    layout = [("circuit", *vector)] * has_circuit + [("steps", "<i4")]
    (record,) = np.frombuffer(content, [*layout, ("mean", *vector), ("square", *vector)])
    memory = {name: record[name] for name in record.dtype.names}
    steps = int(memory.pop("steps"))
    return memory | {"mean weight": 1 - 0.9**steps, "square weight": 1 - 0.999**steps}
