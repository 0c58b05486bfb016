"""Reads --attack: which nodes misbehave, how, and from which round."""

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.members import get_roles
from bqfl.launcher.setup.settings import TaskSettings, split_attack
from bqfl.node.attacks.kinds import Hostility
from bqfl.node.storage.files import write_whole
from bqfl.node.storage.home import Home
from bqfl.qnn.methods.base import Attack
from bqfl.qnn.methods.names import MethodName
from bqfl.qnn.spec import MethodSpec


def get_attacks(task: TaskSettings) -> dict[str, Hostility]:
    """Reads no file."""
    roles, attacks = get_roles(task), {}
    for text in task.attack:
        kind, targets = split_attack(text)
        names, at, round = targets.partition("@")
        attack = Hostility.parse(kind + at + round)
        for name in (name.strip().lower() for name in names.split(",")):
            if roles.get(name) not in ("worker", "miner") or name in attacks:
                raise UserError(
                    f"--attack {text} cannot use {name!r}; write KIND:NODE[,NODE][@ROUND], "
                    f"naming each node at most once, as in {attack.kind}:worker-0"
                )
            attacks[name] = attack
    return attacks


def check_attacks(task: TaskSettings) -> tuple[MethodSpec, ...]:
    """Returns those that are in users' files."""
    roles, own = get_roles(task), {}
    for name, attack in get_attacks(task).items():
        if not (loaded := attack.load()):
            continue
        if roles[name] != "worker" and not loaded.method.overrides(Attack, "misjudge"):
            raise UserError(
                f"--attack {attack.kind} cannot use {name!r}, as it takes a worker; name one, as "
                f"in {attack.kind}:worker-0"
            )
        if loaded.file:
            own[attack.kind] = loaded.spec
    return tuple(own.values())


def set_attack(home: Home, attack: Hostility | None) -> None:
    """A home gets its own copy of an attack's file, so that it can be moved."""
    if attack and (loaded := attack.load()) and loaded.file:
        write_whole(path := home.get_code_path("attack"), loaded.file.code)
        attack = attack._replace(kind=str(MethodName.parse(attack.kind)._replace(path=path.name)))
    if (settings := home.read_settings()).attack != (text := str(attack or "")):
        home.write_settings(replace(settings, attack=text))
