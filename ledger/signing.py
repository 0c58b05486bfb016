"""Signs records, and turns signed bytes back into records that can be trusted."""

from dataclasses import dataclass

from bqfl.ledger.codec import Hash, Name, decode, encode
from bqfl.ledger.errors import SignatureError
from bqfl.ledger.keys import Identity, is_signature_valid
from bqfl.ledger.records import Record, Signed
from bqfl.ledger.state import Chain


@dataclass(frozen=True, slots=True)
class Authentic[R: Record]:
    """A record whose signature has been checked."""

    record: R
    signed: Signed
    digest: Hash

    @property
    def signer(self) -> Name:
        return self.signed.signer


@dataclass(frozen=True)
class Signer:
    name: Name
    identity: Identity
    genesis_hash: Hash

    def sign[Kind: Record](self, record: Kind) -> Authentic[Kind]:
        body = encode(record)
        digest = Signed(self.name, body, b"").digest()
        signature = self.identity.sign(_covered(self.genesis_hash, digest))
        return Authentic(record, Signed(self.name, body, signature), digest)

    def has_signed(self, signed: Signed) -> bool:
        message = _covered(self.genesis_hash, signed.digest())
        return is_signature_valid(self.identity.signing_key, message, signed.signature)


def read[Kind: Record](signed: Signed, kind: type[Kind]) -> Kind:
    """Decodes without checking the signature: for blocks that were checked before."""
    record: Kind = decode(signed.body, kind)
    return record


def authenticate[Kind: Record](chain: Chain, signed: Signed, kind: type[Kind]) -> Authentic[Kind]:
    return Authentic(read(signed, kind), signed, check_signature(chain, signed, kind.__name__))


def check_signature(chain: Chain, signed: Signed, what: str) -> Hash:
    """Returns the record's digest."""
    member, digest = chain.members.get(signed.signer), signed.digest()
    if member is None:
        raise SignatureError(f"the {what.lower()} of {signed.signer} is not a member's")
    message = _covered(chain.genesis.hash, digest)
    if not is_signature_valid(member.signing_key, message, signed.signature):
        raise SignatureError(f"the {what.lower()} of {signed.signer} has a bad signature")
    return digest


def _covered(genesis_hash: Hash, digest: Hash) -> bytes:
    return b"bqfl record" + genesis_hash + digest
