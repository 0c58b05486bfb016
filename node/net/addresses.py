"""HOST:PORT, where HOST is a name, an IPv4 address, or an IPv6 address in brackets."""

import ipaddress
import re
import socket
from typing import NamedTuple, Self

from bqfl.node.errors import NodeError

_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<host>[\w.-]+|\*)):(?P<port>\d{1,5})"
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.strip())
        if not match or not 0 < int(match["port"]) < 65536:
            raise NodeError(
                f"{text!r} is not an address; write HOST:PORT, "
                "such as lab-3:7400, 192.0.2.3:7400 or [2001:db8::3]:7400"
            )
        return cls(match["ipv6"] or match["host"], int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("*", "0.0.0.0", "::")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def resolve(self) -> list[Address]:
        """Blocks for as long as the name server takes. IPv4 comes first."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except OSError, UnicodeError:
            return []
        hosts = sorted((str(entry[4][0]) for entry in found), key=lambda host: ":" in host)
        return [Address(host, self.port) for host in dict.fromkeys(hosts)]


def parse_peer_address(name: str, text: str) -> Address:
    address = Address.parse(text)
    if address.is_wildcard:
        raise NodeError(
            f"{name} cannot be reached at {address}: {address.host} is only for listening; "
            "use that machine's name or IP address"
        )
    return address
