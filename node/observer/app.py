"""The observer's HTTP interface."""

import asyncio
import functools
import importlib.util
import pathlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from bqfl.node.observer import schemas
from bqfl.node.observer.follower import ChainFollower
from bqfl.node.observer.inputs import read_samples
from bqfl.node.observer.intake import BODY_BYTES_MAX, Intake
from bqfl.node.observer.metrics import Metrics
from bqfl.node.observer.views import describe_chain, describe_current_task
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.explorer import (
    describe_block,
    describe_genesis,
    list_changes,
    summarise_blocks,
)
from bqfl.node.storage.store import BlockNotKept
from bqfl.qnn.errors import LearningError
from bqfl.qnn.prediction import rank

_STATIC = pathlib.Path(__file__).with_name("static")
_EVENT_EVERY_S = 0.25
_BLOCKS_MAX = 200


def make_app(follower: ChainFollower) -> FastAPI:
    # The interactive pages that FastAPI offers would load scripts from the internet.
    app = FastAPI(title="BQFL observer", version=version("bqfl"), docs_url=None, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=BODY_BYTES_MAX)
    metrics = Metrics(follower)
    _add_prediction(app, follower, metrics)
    _add_chain(app, follower)

    @app.exception_handler(LearningError)
    def explain_bad_sample(request: Request, error: LearningError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(BlockNotKept)
    def explain_missing_block(request: Request, error: BlockNotKept) -> Response:
        """In other words than the error's, which name a path."""
        return JSONResponse({"detail": "this observer does not keep that block"}, 404)

    @app.exception_handler(RequestValidationError)
    def explain_bad_request(request: Request, error: RequestValidationError) -> Response:
        """The default answer quotes the input back, which may be large."""
        first = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 422)

    @app.get("/health")
    def health() -> dict[str, Any]:
        """Answers once the model is loaded, or its files are known to be missing."""
        return {"status": "ok", "height": follower.tip.chain.state.height}

    @app.get("/metrics", response_class=Response)
    def get_metrics() -> Response:
        """For Prometheus."""
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/plotly.min.js", include_in_schema=False)
    def get_chart_library() -> Response:
        package = importlib.util.find_spec("plotly")
        assert package and package.origin
        return FileResponse(
            pathlib.Path(package.origin).with_name("package_data") / "plotly.min.js"
        )

    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    return app


def _add_prediction(app: FastAPI, follower: ChainFollower, metrics: Metrics) -> None:
    intake = Intake()

    def answer(samples: list[Any], is_drawing: bool) -> tuple[dict[str, Any], list[Any]]:
        tip = follower.tip  # once, so that the hash is of the model that answers
        if tip.model is None:
            raise HTTPException(503, f"the observer cannot run this task yet; it lacks {tip.lacks}")
        classifier = tip.model.classifier
        with metrics.prediction_seconds.time():
            inputs = read_samples(samples, tip.model, is_drawing)
            chances = classifier.get_chances(tip.parameters, inputs)
        rankings = [
            [each._asdict() for each in ranks] for ranks in rank(classifier.spec.classes, chances)
        ]
        return {
            "task": tip.chain.state.task_number,
            "height": tip.chain.state.height,
            "model_hash": tip.chain.model_hash.hex(),
        }, rankings

    def answer_one(asked: schemas.One) -> schemas.Ranking:
        model, (ranking,) = answer([asked.input], asked.drawing)
        return schemas.Ranking(**model, ranking=ranking)

    def answer_many(asked: schemas.Many) -> schemas.Rankings:
        model, rankings = answer(asked.inputs, False)
        return schemas.Rankings(**model, rankings=rankings)

    @app.post("/api/predict", openapi_extra=schemas.describe_body(schemas.One))
    async def predict(request: Request) -> schemas.Ranking:
        """Ranks the classes for one sample."""
        return await intake.serve(request, schemas.One, answer_one)

    @app.post("/api/predict/batch", openapi_extra=schemas.describe_body(schemas.Many))
    async def predict_batch(request: Request) -> schemas.Rankings:
        """Ranks the classes for each of many samples, all with the same model."""
        return await intake.serve(request, schemas.Many, answer_many)


def _add_chain(app: FastAPI, follower: ChainFollower) -> None:
    open_chain = functools.partial(StoredChain, follower.home, follower.tip.chain.genesis)

    @app.get("/api/task")
    def get_task() -> dict[str, Any]:
        """Genesis, with the current task: its settings, inputs, and the start of its circuit."""
        with open_chain() as stored:
            return describe_genesis(stored) | describe_current_task(follower.tip)

    @app.get("/api/changes")
    def get_changes() -> list[dict[str, Any]]:
        """Each change that a quorum has approved, oldest first."""
        with open_chain() as stored:
            return list_changes(stored)

    @app.get("/api/chain")
    def get_chain() -> schemas.ChainView:
        """The head, the members, and the cause of any pause."""
        return describe_chain(follower)

    @app.get("/api/members")
    def get_members() -> list[schemas.MemberView]:
        """Who is up, with stakes and reputations."""
        return describe_chain(follower).members

    @app.get("/api/history")
    def get_history(after: Annotated[int, Query(ge=0)] = 0) -> list[dict[str, float | int | None]]:
        """Loss, accuracy and block time, of this task, at up to 400 heights above `after`."""
        return [point._asdict() for point in follower.tip.curve.points if point.height > after]

    @app.get("/api/blocks")
    def get_blocks(
        before: Annotated[int, Query(ge=1)] = 2**48,
        limit: Annotated[int, Query(ge=1, le=_BLOCKS_MAX)] = 20,
    ) -> list[dict[str, Any]]:
        """The latest blocks below the height `before`, newest first."""
        top = min(before - 1, follower.tip.chain.state.height)
        with open_chain() as stored:
            return list(summarise_blocks(stored, range(top, max(top - limit, 0), -1)))

    @app.get("/api/blocks/{height}")
    def get_block(height: Annotated[int, Path(ge=1)]) -> dict[str, Any]:
        """One block, with every validator's score for every update."""
        if height > (head := follower.tip.chain.state.height):
            raise HTTPException(404, f"there is no block {height} yet; the head is at {head}")
        with open_chain() as stored:
            return describe_block(stored, height)

    @app.get("/api/events", response_class=StreamingResponse)
    async def stream_events() -> StreamingResponse:
        """Server-sent events: what /api/chain gives, whenever it changes."""

        async def generate() -> AsyncIterator[str]:
            sent = ""
            while not follower.stopping.is_set():
                if (view := describe_chain(follower).model_dump_json()) != sent:
                    yield f"data: {(sent := view)}\n\n"
                await asyncio.sleep(_EVENT_EVERY_S)

        return StreamingResponse(generate(), media_type="text/event-stream")
