"""What systemd or Docker must know of a home to run its node."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bqfl.launcher.errors import UserError
from bqfl.node.net.addresses import Address
from bqfl.node.storage.home import Home


@dataclass(frozen=True)
class Service:
    name: str  # with the chain's fingerprint, since a party may have one name on several chains
    home: Path
    user: int  # the home's owner, who alone can read the key
    group: int
    listeners: tuple[Address, ...]
    has_key_inside: bool  # so that the home works when it is mounted at another path

    @classmethod
    def read(cls, home: Home) -> Self:
        """Refuses now a home whose node would fail to start, while its operator is looking."""
        settings, genesis = home.read_settings(), home.read_genesis()
        home.read_identity()
        path, key = home.path.resolve(), Path(settings.key_file)
        if not str(path).isprintable():
            raise UserError(f"{str(path)!r} has a character that cannot be printed; rename it")
        listeners = [settings.bind, *[settings.http] * (settings.role == "observer")]
        return cls(
            name=f"bqfl-{settings.name}-{genesis.hash.hex()[:8]}",
            home=path,
            user=path.stat().st_uid,
            group=path.stat().st_gid,
            listeners=tuple(map(Address.parse, listeners)),
            has_key_inside=not key.is_absolute() and (path / key).resolve().is_relative_to(path),
        )
