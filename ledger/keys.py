"""A member's two keys: Ed25519 to sign records, and Curve25519 to open links."""

import functools
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from msgspec import Meta

from bqfl.ledger.codec import sha256

PublicKey = Annotated[bytes, Meta(min_length=32, max_length=32)]
Signature = Annotated[bytes, Meta(min_length=64, max_length=64)]

_FIELD_PRIME = 2**255 - 19


class Identity:
    """Both private keys, derived from one 32-byte secret."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._signer = Ed25519PrivateKey.from_private_bytes(sha256(b"bqfl signing key", secret))
        self.link_secret = sha256(b"bqfl link key", secret)
        self.signing_key = self._signer.public_key().public_bytes_raw()
        link = X25519PrivateKey.from_private_bytes(self.link_secret)
        self.link_key = link.public_key().public_bytes_raw()

    @classmethod
    def generate(cls) -> Self:
        return cls(Ed25519PrivateKey.generate().private_bytes_raw())

    def sign(self, message: bytes) -> Signature:
        return self._signer.sign(message)


# A verdict is checked when it arrives and again inside the block.
@functools.lru_cache(4096)
def is_signature_valid(key: PublicKey, message: bytes, signature: Signature) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


@functools.lru_cache(1024)
def is_weak_link_key(key: PublicKey) -> bool:
    """X25519 refuses exactly the points of small order, whose shared secret anyone knows."""
    try:
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(key))
    except ValueError:
        return True
    return False


@functools.lru_cache(1024)
def is_weak_signing_key(key: PublicKey) -> bool:
    """Anyone can sign for a point of small order. Its Curve25519 twin has the same order."""
    y = int.from_bytes(key, "little") % 2**255
    twin = (1 + y) * pow(1 - y, _FIELD_PRIME - 2, _FIELD_PRIME) % _FIELD_PRIME
    return is_weak_link_key(twin.to_bytes(32, "little"))
