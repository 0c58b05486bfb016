"""What a node is set to do wrong, as `--attack` and node.toml give it."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from bqfl.node.errors import NodeError
from bqfl.qnn.methods.base import Attack
from bqfl.qnn.methods.catalogue import SHIPPED, Loaded, load_named
from bqfl.qnn.methods.names import MethodName

PROTOCOL_KINDS = ("censor", "forge", "equivocate")
KINDS = (*SHIPPED[Attack], *PROTOCOL_KINDS)


class Hostility(NamedTuple):
    """An attack, and when it begins."""

    kind: str  # one on the protocol, or the name of an `Attack`
    first_round: int = 0  # begins once this many are trained

    @classmethod
    def parse(cls, text: str) -> Self:
        """KIND, or KIND@ROUND."""
        kind, round = found.groups() if (found := re.fullmatch(r"(.*)@(\d+)", text)) else (text, 0)
        name = MethodName.parse(kind)
        if not name.path and name.name not in SHIPPED[Attack] and str(name) not in PROTOCOL_KINDS:
            raise NodeError(
                f"{text!r} is not an attack; use one of {', '.join(KINDS)}, or FILE.py:NAME"
            )
        return cls(str(name), int(round))

    def load(self, folder: Path = Path()) -> Loaded[Attack] | None:
        """None for an attack on the protocol. A file's path starts from `folder`."""
        return None if self.kind in PROTOCOL_KINDS else load_named(Attack, self.kind, folder)

    def __str__(self) -> str:
        return f"{self.kind}@{self.first_round}"
