"""msgpack in, checked types out. Each value has exactly one encoding."""

import functools
import hashlib
from collections.abc import Callable
from typing import Annotated, Any

import msgpack
import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from bqfl.ledger.errors import EncodingError

NAME_PATTERN = r"^[a-z0-9][a-z0-9-]{0,39}\Z"

Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Count = Annotated[int, Meta(ge=0, le=2**48)]


class Data(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Base of all that is hashed, sent or stored.

    Defaults are left out of the encoding. So a new field with a default keeps every old hash,
    and a default must never change.
    """


class BlobId(Data, frozen=True):
    """Names content that is too large to ride in a header, and travels on its own."""

    digest: Hash
    size: Count

    @classmethod
    def of(cls, content: bytes) -> BlobId:
        return cls(sha256(content), len(content))


GetBlob = Callable[[BlobId], bytes | None]


def encode(value: object) -> bytes:
    packed: bytes = msgpack.packb(msgspec.to_builtins(value, builtin_types=(bytes,)))
    return packed


def decode(content: bytes, expected: Any) -> Any:
    try:
        value = _decoder(expected).decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise EncodingError(f"malformed data: {error}") from error
    # Decoders accept repeated keys and overlong integers, which would give one value two hashes.
    if encode(value) != content:
        raise EncodingError("malformed data: not the canonical encoding")
    return value


@functools.cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected)


def sha256(*parts: bytes) -> Hash:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.digest()


def pack_vector(values: NDArray[Any]) -> bytes:
    return values.astype("<f4").tobytes()


def unpack_vector(content: bytes) -> NDArray[np.float32]:
    return np.frombuffer(content, "<f4")
