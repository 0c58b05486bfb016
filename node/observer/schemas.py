"""The shapes of the API's requests and answers, which also make its OpenAPI description."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from pydantic import BaseModel, Field

BATCH_SAMPLES_MAX = 1024

Number = int | float  # small integers, such as pixels, take no memory of their own
Cell = Number | bool | Annotated[str, Meta(max_length=1000)] | None  # null is a gap
Sample = list[Cell | list[Number | list[Number]]] | dict[str, Cell]

_SAMPLE = (
    "Rows of pixels, each a number or [red, green, blue]; or a table's row, as a list or by name."
)
_DRAWING = "Scale and centre the ink first, as MNIST does."


class One(msgspec.Struct, forbid_unknown_fields=True):
    input: Annotated[Sample, Meta(description=_SAMPLE)]
    drawing: Annotated[bool, Meta(description=_DRAWING)] = False


class Many(msgspec.Struct, forbid_unknown_fields=True):
    inputs: Annotated[list[Sample], Meta(min_length=1, max_length=BATCH_SAMPLES_MAX)]


def describe_body(kind: type) -> dict[str, Any]:
    """For OpenAPI, since FastAPI does not see the bodies that `Intake` reads."""
    _, schemas = msgspec.json.schema_components([kind])
    content = {"application/json": {"schema": schemas[kind.__name__]}}
    return {"requestBody": {"required": True, "content": content}}


class Rank(BaseModel):
    label: str
    probability: float


class Answered(BaseModel):
    task: int = Field(description="The chain's current task, from 1.")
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
    lacks: str = Field(description="What it says that it needs in order to work on the task.")


class GuessingView(BaseModel):
    accuracy: float
    balanced_accuracy: float


class ChainView(Answered):
    """The chain as it is now."""

    first_height: int = Field(description="The observer holds every block from this one on.")
    lacks: str = Field(description="What the observer needs in order to run the task's model.")
    round: int
    rounds: int
    finished: bool
    accuracy: float | None = Field(description="At the latest round that was evaluated.")
    balanced_accuracy: float | None = Field(description="The mean of `recall`.")
    recall: dict[str, float] = Field(description="The accuracy within each class.")
    guessing: GuessingView | None = Field(description="What naming the commonest class gets.")
    waiting: str = Field(description="Why the chain is paused; empty if it is not.")
    members: list[MemberView]
    block: dict[str, Any] | None
