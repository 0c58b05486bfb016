"""The observer's bounds on connections and bodies, on loopback, around a stand-in for the model."""

import asyncio
import socket
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from bqfl.node.observer import connections, intake
from bqfl.node.observer.schemas import One
from tests.support.clusters import wait_until

HEAD = b"POST / HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


class Site:
    def __init__(self, stack):
        self.stack, self.intake, app = stack, intake.Intake(), FastAPI()

        @app.post("/")
        async def count(request: Request):
            return await self.intake.serve(request, One, lambda asked: len(asked.input))

        @app.get("/")
        async def stream(size: int):
            async def generate():
                while True:
                    yield bytes(size)
                    await asyncio.sleep(0.01)

            return StreamingResponse(generate())

        listener = socket.create_server(("127.0.0.1", 0))
        self.address, self.server = listener.getsockname(), connections.make_server(app)
        thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, self.server, "should_exit", True)

    def connect(self, sent=b""):
        client = self.stack.enter_context(socket.create_connection(self.address, timeout=20))
        client.sendall(sent)
        return client

    def post(self, count):
        url = "http://{}:{}/".format(*self.address)
        return httpx.post(url, json={"input": [1] * count}, timeout=120, trust_env=False)


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield Site(stack)


def is_cut(client, sent):
    with suppress(ConnectionError):
        client.sendall(sent)
        return False
    return True


def test_the_oldest_connection_makes_way_for_a_visitor(site, monkeypatch):
    monkeypatch.setattr(connections, "CONNECTIONS_MAX", 3)
    idle = [site.connect() for _ in range(3)]
    assert site.post(5).json() == 5
    assert idle[0].recv(1) == b""


def test_only_those_who_keep_the_server_waiting_are_timed_out(site, monkeypatch):
    monkeypatch.setattr(connections, "WAIT_S_MAX", 1.0)
    reader = site.connect(b"GET /?size=1 HTTP/1.1\r\nhost: a\r\n\r\n")
    reader.recv(1)
    site.connect(b"GET /?size=4000000 HTTP/1.1\r\nhost: a\r\n\r\n")  # and never reads
    idle, slow = site.connect(), [site.connect(b"GET /"), site.connect(HEAD % 10**6)]
    wait_until(lambda: all([is_cut(client, b"1") for client in slow]), limit_s=20)  # noqa: C419
    assert idle.recv(1) == b""
    left = site.server.server_state.connections
    wait_until(lambda: [each.client for each in left.copy()] == [reader.getsockname()], limit_s=20)


def test_requests_sent_ahead_are_not_kept_without_end(site):
    client, request = site.connect(), HEAD % 13 + b'{"input":[1]}'
    assert is_cut(client, request * ((64 << 20) // len(request)))


def test_large_bodies_share_one_allowance_that_small_ones_do_not_need(site, monkeypatch):
    monkeypatch.setattr(intake, "HELD_BYTES_MAX", 1_000_000)
    unfinished = site.connect(HEAD % 2_000_000 + bytes(1_000_000))
    wait_until(lambda: site.intake._held_bytes == 1_000_000)
    assert site.post(50_000).status_code == 503
    assert site.post(784).json() == 784
    unfinished.close()
    wait_until(lambda: site.post(50_000).status_code == 200, limit_s=20)
