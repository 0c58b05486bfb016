"""Reads --attack: which nodes misbehave, how, and from which round."""

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.members import get_roles
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.node.attacks.kinds import WORKER_KINDS, Attack


def get_attacks(task: TaskSettings) -> dict[str, Attack]:
    roles, attacks = get_roles(task), {}
    for text in task.attack:
        kind, _, targets = text.partition(":")
        names, at, round = targets.partition("@")
        attack = Attack.parse(kind + at + round)
        able = ["worker"] if attack.kind in WORKER_KINDS else ["worker", "miner"]
        for name in (name.strip().lower() for name in names.split(",")):
            if roles.get(name) not in able or name in attacks:
                raise UserError(
                    f"--attack {text} cannot use {name!r}; write KIND:NODE[,NODE][@ROUND], "
                    f"naming each {' or '.join(able)} at most once, as in {kind}:worker-0"
                )
            attacks[name] = attack
    return attacks
