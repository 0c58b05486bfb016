"""Bounds the HTTP connections, in number and in how long each may keep the server waiting.

uvicorn does neither: it accepts every connection, and starts a timer only after a first answer.
"""

import asyncio
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from bqfl.node.net.crowd import pick_surplus

CONNECTIONS_MAX = 256
WAIT_S_MAX = 60.0  # for a whole request, or for the client to read on

_AHEAD_BYTES_MAX = 256 << 10  # of later requests, sent before this one is answered
_BACKLOG = 128  # also how many asyncio accepts at a time, before any can be closed


def make_server(app: ASGIApp) -> uvicorn.Server:
    hosts: dict[BoundedConnection, str] = {}

    class Connection(BoundedConnection):
        crowd = hosts

    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        backlog=_BACKLOG,
        limit_concurrency=4 * CONNECTIONS_MAX,  # a request can outlive its connection
        log_config=None,
        log_level="error",  # or each malformed request would add a line to the node's log
        access_log=False,
    )
    return uvicorn.Server(config)


class BoundedConnection(H11Protocol):
    crowd: dict[BoundedConnection, str]  # with their hosts; the one served longest ago is first
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._note_progress()
        for surplus in pick_surplus(self.crowd, CONNECTIONS_MAX):
            surplus._abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if len(self.conn.trailing_data[0]) > _AHEAD_BYTES_MAX:
            self._abort()

    def on_response_complete(self) -> None:
        if self in self.crowd:
            self._note_progress()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._note_progress()
        super().resume_writing()

    def _note_progress(self) -> None:
        """Bytes that come in do not count, since a client can send them one at a time."""
        self._forget()
        self.crowd[self] = self.client[0] if self.client else ""
        self._timer = self.loop.call_later(WAIT_S_MAX, self._on_timeout)

    def _on_timeout(self) -> None:
        is_request_due = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        if is_request_due or self.transport.get_write_buffer_size():
            self._abort()
        else:  # it is the client that waits, for an answer or for the next event
            self._note_progress()

    def _abort(self) -> None:
        self._forget()
        self.transport.abort()

    def _forget(self) -> None:
        self.crowd.pop(self, None)
        if self._timer:
            self._timer.cancel()
