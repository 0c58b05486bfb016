"""Chooses and checks the addresses of a cluster's nodes."""

import random
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from bqfl.launcher.errors import UserError
from bqfl.node.net.addresses import Address, parse_peer_address

LOOPBACK = "127.0.0.1"
HTTP = Address(LOOPBACK, 8400)
_PORTS = range(20_000, 32_000)  # below the ports that kernels hand to outgoing connections


def is_free(address: Address) -> bool:
    try:
        socket.create_server(address).close()
    except OSError:
        return False
    return True


def on_loopback(
    names: Sequence[str], first_port: int | None, is_usable: Callable[[Address], bool] = is_free
) -> dict[str, Address]:
    """Consecutive ports: from `first_port`, or wherever they are free."""
    if first_port and first_port + len(names) > 65536:
        raise UserError(f"{len(names)} ports from {first_port} do not exist; lower --port")
    for start in [first_port] if first_port else random.SystemRandom().sample(_PORTS, 100):
        addresses = {name: Address(LOOPBACK, port) for port, name in enumerate(names, start)}
        if first_port or all(map(is_usable, addresses.values())):
            return addresses
    raise UserError(f"found no free ports on {LOOPBACK}; name some with --port")


class Reservations(ExitStack):
    """Keeps ports from other runs in the seconds before the nodes listen on them.

    It holds the UDP port of the same number, which only one process can, and which no node uses.
    """

    def __init__(self) -> None:
        super().__init__()
        self._held: set[Address] = set()

    def take(self, address: Address) -> bool:
        if address not in self._held:
            try:
                self.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(address)
            except OSError:
                return False
            self._held.add(address)
        return is_free(address)

    def take_all(self, addresses: Mapping[str, Address]) -> None:
        for name, address in addresses.items():
            if not self.take(address):
                raise UserError(
                    f"port {address.port}, which {name} needs, is in use; "
                    "stop the program that has it, or choose other ports with --port"
                )

    def choose(self, names: Sequence[str], first_port: int | None) -> dict[str, Address]:
        addresses = on_loopback(names, first_port, self.take)
        self.take_all(addresses)
        return addresses

    def choose_http(self) -> Address:
        def take_another(address: Address) -> bool:
            return address not in self._held and self.take(address)

        return HTTP if take_another(HTTP) else on_loopback(["http"], None, take_another)["http"]


def parse_assignments(text: str, names: Sequence[str], option: str) -> dict[str, str]:
    """NAME=VALUE,... with each of `names` exactly once."""
    assigned: dict[str, str] = {}
    for entry in text.replace(",", " ").split():
        name, _, value = entry.partition("=")
        if name not in names or name in assigned or not value:
            raise UserError(
                f"{option} cannot use {entry!r}; give NAME=... once for each of {', '.join(names)}"
            )
        assigned[name] = value
    if missing := [name for name in names if name not in assigned]:
        raise UserError(f"{option} leaves out {', '.join(missing)}; every node needs an entry")
    return {name: assigned[name] for name in names}


def parse_addresses(texts: Mapping[str, str]) -> dict[str, Address]:
    addresses = {name: parse_peer_address(name, text) for name, text in texts.items()}
    owners: dict[Address, str] = {}
    for name, address in addresses.items():
        if owners.setdefault(address, name) != name:
            raise UserError(f"{owners[address]} and {name} both have {address}; change a port")
    local = [name for name, address in addresses.items() if address.is_loopback]
    if 0 < len(local) < len(addresses):
        raise UserError(
            f"other machines cannot reach {local[0]} at {addresses[local[0]]}, which to each of "
            "them means itself; use that machine's name or LAN address"
        )
    return addresses


def get_bind(advertised: Address) -> str:
    """A name may resolve differently on its own machine, so listen on every interface."""
    return str(advertised) if advertised.is_loopback else f"*:{advertised.port}"
