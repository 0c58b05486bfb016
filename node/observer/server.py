"""Runs the HTTP server beside the node's own loop."""

import logging
import socket
from collections.abc import Callable

from bqfl.node.errors import NodeError
from bqfl.node.net.addresses import Address
from bqfl.node.storage.home import Home

log = logging.getLogger(__name__)


def serve(home: Home, run_in_background: Callable[[str, Callable[[], None]], None]) -> None:
    """Takes the port at once, and answers when the model has loaded."""
    address = Address.parse(home.read_settings().http)
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server((address.host.strip("*"), address.port), family=family)
    except OSError as error:
        cure = "stop the program that has it, or change `http` in node.toml"
        raise NodeError(f"cannot serve HTTP on {address} ({error.strerror}); {cure}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run() -> None:
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from bqfl.node.observer.app import make_app
        from bqfl.node.observer.connections import make_server
        from bqfl.node.observer.follower import ChainFollower

        follower = ChainFollower(home)
        run_in_background("follow", follower.run)
        app = make_app(follower)
        if names := home.read_settings().http_hosts:
            # Or any web page could read this one, by pointing a name of its own at our address.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=names)
        log.info("serving the page and the API at %s", get_url(address))
        make_server(app).run([listener])

    run_in_background("http", run)


def get_url(address: Address) -> str:
    return f"http://{Address('127.0.0.1', address.port) if address.is_wildcard else address}/"
