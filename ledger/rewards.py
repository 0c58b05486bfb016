"""What a block pays for work, and takes for refused updates."""

from collections import Counter
from collections.abc import Sequence

from bqfl.ledger.codec import Name
from bqfl.ledger.state import Chain
from bqfl.ledger.validation import Ruling


def get_rewards(chain: Chain, miner: Name, rulings: Sequence[Ruling]) -> Counter[Name]:
    """For a block that trains. Pay is flat, so declaring more samples earns nothing."""
    pay = chain.task.pay
    rewards = Counter({miner: pay.block})
    agreeing: set[Name] = set()
    dissenting: set[Name] = set()
    for ruling in rulings:
        if ruling.standing == "accepted":
            rewards[ruling.update.signer] += pay.update
            agreeing.update(ruling.passed_by)
            dissenting.update(ruling.failed_by)
        elif ruling.standing == "refused":
            rewards[ruling.update.signer] -= pay.refusal_penalty
            agreeing.update(ruling.failed_by)
            dissenting.update(ruling.passed_by)
    for validator in agreeing - dissenting:
        rewards[validator] += pay.verdict
    return rewards
