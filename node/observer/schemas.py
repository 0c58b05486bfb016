"""The shapes of the API's requests and answers, which also make its OpenAPI description."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

BATCH_SAMPLES_MAX = 1024
BODY_BYTES_MAX = 16 << 20

Number = Annotated[float, Field(strict=True, gt=-1e30, lt=1e30)]
Sample = Annotated[
    list[Any] | dict[str, Number],
    Field(description="Rows of pixels from 0 to 255; or a table's row, as a list or by name."),
]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class One(_Request):
    input: Sample
    drawing: bool = Field(False, description="Scale and centre the ink first, as MNIST does.")


class Many(_Request):
    inputs: list[Sample] = Field(min_length=1, max_length=BATCH_SAMPLES_MAX)


class Rank(BaseModel):
    label: str
    probability: float


class Answered(BaseModel):
    height: int = Field(description="Of the block whose model answered.")
    model_hash: str


class Ranking(Answered):
    ranking: list[Rank] = Field(description="Every class, likeliest first.")


class Rankings(Answered):
    rankings: list[list[Rank]]


class MemberView(BaseModel):
    name: str
    role: str
    up: bool
    stake: int
    reputation: int | None


class ChainView(Answered):
    round: int
    rounds: int
    finished: bool
    accuracy: float | None = Field(description="At the latest round that was evaluated.")
    waiting: str = Field(description="Why the chain is paused; empty if it is not.")
    members: list[MemberView]
    block: dict[str, Any] | None
