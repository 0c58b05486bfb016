"""A card is what a party hands over to become a member."""

from pathlib import Path
from typing import Literal

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.members import Applicant
from bqfl.ledger.codec import Data, Name
from bqfl.ledger.keys import PublicKey
from bqfl.ledger.members import Role
from bqfl.node.storage.files import read_toml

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
