"""What a listening port does when more strangers connect than it has room for."""

import resource
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

_DESCRIPTORS_WANTED = 8192


def pick_surplus[T](hosts: Mapping[T, str], count_max: int) -> Iterator[T]:
    """Of connections and their hosts, oldest first: the oldest of the host that has the most.

    Refusing newcomers instead would let whoever came first lock everyone else out.
    """
    by_host: dict[str, deque[T]] = defaultdict(deque)
    for connection, host in hosts.items():
        by_host[host].append(connection)
    for _ in range(len(hosts) - count_max):
        yield max(by_host.values(), key=len).popleft()


def raise_descriptor_limit() -> None:
    """A connection is accepted before it can be cut. Under the usual soft limit, of 256 or 1,024,
    a burst would leave the node no descriptor for its own files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS_WANTED:  # no limit is negative on Linux
        wanted = min(hard, _DESCRIPTORS_WANTED) if hard >= 0 else _DESCRIPTORS_WANTED
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
