"""Follows what can change under a running node: its operator's files, and who is admitted."""

import logging
import math

from bqfl.node.core.context import Context
from bqfl.node.core.events import Event, OperatorRequests
from bqfl.node.core.limits import TICK_S
from bqfl.node.errors import NodeError
from bqfl.node.net.addresses import Address, parse_peer_address
from bqfl.node.net.transport import Transport
from bqfl.node.storage.home import Home

log = logging.getLogger(__name__)


class RequestReader:
    """Turns changes to a home's files into events, and keeps the transport's peers up to date."""

    def __init__(self, home: Home, transport: Transport) -> None:
        self._home = home
        self._transport = transport
        self._name = home.read_settings().name
        self._keep_blocks = home.read_settings().keep_blocks
        self._addresses: dict[str, Address] = {}
        self._epochs = -1, -1
        self._version: tuple[object, ...] = ()
        self._due = -math.inf

    def poll(self, now: float, context: Context, wait_for_all: bool) -> list[Event]:
        """A mistake stops a node that is starting. One that is running keeps its old settings."""
        if (context.chain.state.epoch, context.member_history.epoch) != self._epochs:
            self._set_peers(context)
        if now < self._due:
            return []
        home, is_starting, self._due = self._home, not self._version, now + TICK_S
        paths = home.settings_path, home.approval_path, home.transfer_path, home.changes_path
        version = (wait_for_all, *(path.exists() and path.stat().st_mtime_ns for path in paths))
        if version == self._version:
            return []
        self._version = version
        try:
            return [self._read(context, wait_for_all)]
        except NodeError as error:
            if is_starting:
                raise
            log.warning("keeping the old settings: %s", error)
            return []

    def _read(self, context: Context, wait_for_all: bool) -> OperatorRequests:
        home, settings = self._home, self._home.read_settings()
        if settings.keep_blocks != self._keep_blocks:
            log.warning("the change to keep_blocks takes effect when the node next starts")
        if settings.advertise:
            parse_peer_address(self._name, settings.advertise)
        self._addresses = {name: parse_peer_address(name, a) for name, a in settings.peers.items()}
        self._set_peers(context)
        approval, plan = home.read_approval(), b""
        if approval and approval.task and approval.epoch >= context.chain.state.epoch:
            plan = home.read_plan(approval.task)
        transfer, changes = home.read_transfer(), home.read_changes()
        return OperatorRequests(wait_for_all, approval, transfer, settings.advertise, plan, changes)

    def _set_peers(self, context: Context) -> None:
        self._epochs = context.chain.state.epoch, context.member_history.epoch
        keys = {name: m.link_key for name, m in context.contacts.items() if name != self._name}
        self._transport.set_peers(keys, self._addresses)
