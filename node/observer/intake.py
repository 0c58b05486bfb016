"""Takes in requests for predictions, so that all of them together hold bounded memory.

FastAPI would parse each body on the event loop, into values of any type, and list every fault in
it. Here a body is parsed on a thread, in its turn, into numbers, and only up to its first fault.
"""

import asyncio
from collections.abc import Callable

import msgspec
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

BODY_BYTES_MAX = 16 << 20
SMALL_BODY_BYTES = 64 << 10  # one image or row; never refused for, or queued behind, large ones
HELD_BYTES_MAX = 128 << 20  # by all large bodies

_LISTS_MAX = 1 << 18  # each takes 30 times the room of its brackets


class Intake:
    """Only the event loop's thread calls it."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._small_turn, self._large_turn = asyncio.Lock(), asyncio.Lock()

    async def serve[Asked, Answer](
        self, request: Request, kind: type[Asked], answer: Callable[[Asked], Answer]
    ) -> Answer:
        # A page on another site can send other types, but must ask before it sends this one.
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise HTTPException(415, "send JSON, with the header content-type: application/json")
        body, held_bytes = bytearray(), 0
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > SMALL_BODY_BYTES:
                    self._held_bytes += len(body) - held_bytes
                    held_bytes = len(body)
                    if self._held_bytes > HELD_BYTES_MAX:
                        busy = "too many large requests are waiting; try again, or send less"
                        raise HTTPException(503, busy, {"retry-after": "1"})
            async with self._large_turn if held_bytes else self._small_turn:
                if await request.is_disconnected():
                    raise ClientDisconnect
                return await run_in_threadpool(lambda: answer(_parse(body, kind)))
        except ClientDisconnect as error:
            raise HTTPException(400, "the connection closed") from error
        finally:
            self._held_bytes -= held_bytes
            body.clear()  # a traceback may keep this frame alive


def _parse[Asked](body: bytearray, kind: type[Asked]) -> Asked:
    if body.count(b"[") + body.count(b"{") > _LISTS_MAX:
        raise HTTPException(422, f"the body has over {_LISTS_MAX:,} lists; send fewer at a time")
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cure = "give JSON with finite numbers, as /openapi.json describes"
        raise HTTPException(422, f"{error!s:.200}; {cure}") from error
