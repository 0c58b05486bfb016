"""Who a new chain's members are, what they stake, and how they are paid."""

from typing import NamedTuple

from bqfl.launcher.setup.settings import TaskSettings
from bqfl.ledger.genesis import RewardSchedule, get_stake_min
from bqfl.ledger.keys import PublicKey
from bqfl.ledger.members import Member, Role

PAY = RewardSchedule(update=4, verdict=2, block=6, refusal_penalty=8, slash_percent=50)
_STAKE_MIN = 1000


class Applicant(NamedTuple):
    """A member before it has a stake."""

    name: str
    role: Role
    signing_key: PublicKey
    link_key: PublicKey


def get_roles(task: TaskSettings) -> dict[str, Role]:
    roles: dict[str, Role] = {f"worker-{index}": "worker" for index in range(task.workers)}
    roles.update({f"miner-{index}": "miner" for index in range(task.miners)})
    if task.observe:
        roles["observer"] = "observer"
    return roles


def make_member(applicant: Applicant, first_member_count: int) -> Member:
    stake = max(_STAKE_MIN, get_stake_min(PAY, first_member_count))
    return Member(*applicant, stake=0 if applicant.role == "observer" else stake)
