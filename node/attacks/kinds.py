"""The attacks by name, as `--attack` and node.toml give them."""

from typing import Literal, NamedTuple, Self, get_args

from bqfl.node.errors import NodeError

WorkerKind = Literal[
    "noise",
    "sign-flip",
    "label-flip",
    "scale",
    "free-ride",
    "free-ride-copy",
    "backdoor",
    "adaptive",
]
WORKER_KINDS: tuple[str, ...] = get_args(WorkerKind)
MINER_KINDS = ("censor", "forge", "equivocate")
KINDS = (*WORKER_KINDS, "vote-flip", *MINER_KINDS)


class Attack(NamedTuple):
    kind: str
    first_round: int = 0  # begins once this many are trained

    @classmethod
    def parse(cls, text: str) -> Self:
        """KIND, or KIND@ROUND."""
        kind, _, round = text.lower().partition("@")
        if kind not in KINDS or not (round or "0").isdecimal():
            raise NodeError(f"{text!r} is not an attack; use one of {', '.join(KINDS)}")
        return cls(kind, int(round or 0))

    def __str__(self) -> str:
        return f"{self.kind}@{self.first_round}"
