"""Set-up for parties who do not trust each other. Only cards and invitations change hands."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.members import Applicant
from bqfl.ledger.codec import Data, Name, decode, encode
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Genesis, check_genesis
from bqfl.ledger.keys import PublicKey
from bqfl.ledger.members import Role
from bqfl.node.storage.files import read_toml
from bqfl.qnn.data.limits import read_whole
from bqfl.qnn.data.samples import Samples

_CARD_BYTES_MAX = 4096  # a card takes about 250


class Card(Data, frozen=True):
    """All that others need to know of a member. Nothing in it is secret."""

    format: Literal[1]
    name: Name
    role: Role
    address: str
    signing_key: PublicKey
    link_key: PublicKey

    @property
    def applicant(self) -> Applicant:
        return Applicant(self.name, self.role, self.signing_key, self.link_key)


def load_card(path: Path) -> Card:
    """A card comes from another party, and some TOML takes quadratic time and memory to parse."""
    if path.stat().st_size > _CARD_BYTES_MAX:
        raise UserError(
            f"{path} is over {_CARD_BYTES_MAX:,} bytes, so it is no card; ask for it again"
        )
    try:
        return read_toml(path, Card)
    except RecursionError as error:
        raise UserError(f"{path} nests too deeply to be a card; ask for it again") from error


class _InvitationFile(Data, frozen=True):
    format: Literal[1]
    genesis: Genesis
    reference: bytes  # as in reference.npz
    addresses: dict[Name, str]


class Invitation(NamedTuple):
    genesis: Genesis
    reference: Samples
    addresses: Mapping[str, str]

    def save(self, path: Path) -> None:
        reference = io.BytesIO()
        self.reference.save(reference)
        content = _InvitationFile(1, self.genesis, reference.getvalue(), dict(self.addresses))
        with path.open("xb") as file:
            file.write(encode(content))


def load_invitation(path: Path) -> Invitation:
    try:
        content: _InvitationFile = decode(read_whole(path), _InvitationFile)
        check_genesis(content.genesis)
    except RuleError as error:
        raise UserError(f"{path} is not a sound invitation ({error}); ask for it again") from error
    reference = Samples.parse(io.BytesIO(content.reference), path)
    if reference.digest() != content.genesis.task.reference_hash:
        raise UserError(f"the reference set in {path} is not the one in genesis; ask for it again")
    return Invitation(content.genesis, reference, content.addresses)
