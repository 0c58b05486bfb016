"""What takes a quorum's approval: other members, later rules, more rounds, or the next task."""

from collections.abc import Sequence

from msgspec.structs import replace

from bqfl.ledger.codec import BlobId, GetBlob
from bqfl.ledger.errors import require
from bqfl.ledger.genesis import CHAIN_FORMAT, Plan, check_plan
from bqfl.ledger.records import Approval
from bqfl.ledger.signing import Authentic
from bqfl.ledger.state import Chain, EndedTask, State, read_plan
from bqfl.ledger.transactions.membership import get_members_after

PLAN_BYTES_MAX = 256 << 20


def get_approved_change(chain: Chain, approvals: Sequence[Authentic[Approval]]) -> Approval:
    changes = {approval.record for approval in approvals}
    require(len(changes) == 1, "the approvals are not all for one change")
    approvers = {approval.signer for approval in approvals}
    require(
        len(approvals) == len(approvers) >= chain.quorum,
        f"a change takes {chain.quorum} approvals, one a member",
    )
    check_change(chain, change := changes.pop())
    return change


def check_change(chain: Chain, change: Approval) -> None:
    """All that can be told without the next task's plan."""
    state = chain.state
    require(change.epoch == state.epoch, "the approval is out of date: another change came first")
    require(change != Approval(state.epoch), "the approval changes nothing")
    get_members_after(chain, state.members, change)
    if change.rules is not None:
        require(change.rules > state.rules, f"the chain has version {state.rules} of the rules")
        require(
            change.rules <= CHAIN_FORMAT,
            f"this release does not know version {change.rules} of the rules; upgrade",
        )
    if change.rounds is not None or change.task:
        require((change.rules or state.rules) > 1, "under version 1 of the rules, a task is fixed")
    if change.rounds is not None:
        require(not change.task, "one change cannot both lengthen a task and end it")
        require(change.rounds > chain.task.rounds, f"the task has {chain.task.rounds} rounds")
    if change.task:
        require(change.task.size <= PLAN_BYTES_MAX, f"a plan is at most {PLAN_BYTES_MAX >> 20} MiB")


def read_next_plan(chain: Chain, change: Approval, get_blob: GetBlob) -> Plan | None:
    """Raises `MissingPlan` if the change starts a task whose plan `get_blob` lacks."""
    if not change.task:
        return None
    check_plan(plan := read_plan(change.task, get_blob))
    require(plan.task.pay == chain.task.pay, "stakes carry over, so a task cannot change the pay")
    return plan


def apply_change(chain: Chain, change: Approval, plan: Plan | None) -> Chain:
    """`chain` has the rest of the block applied already."""
    state = replace(
        chain.state,
        members=get_members_after(chain, chain.state.members, change),
        epoch=chain.state.epoch + 1,
        reputations={n: r for n, r in chain.state.reputations.items() if n != change.remove},
        rules=change.rules or chain.state.rules,
    )
    if change.rounds:
        state = replace(state, rounds=change.rounds, idle_blocks=0)
    if change.task and plan:
        return Chain(chain.genesis, _start_task(state, chain.task.rounds, change.task, plan), plan)
    return chain.with_state(state)


def _start_task(state: State, rounds: int, plan_id: BlobId, plan: Plan) -> State:
    """Lists what carries over. Everything else belongs to a task, and starts afresh."""
    model = BlobId.of(state.parameters)
    ended = EndedTask(state.height, state.round, rounds, model, state.contributors, plan_id)
    return State(
        state.height,
        state.head,
        state.members,
        plan.parameters,
        epoch=state.epoch,
        transfers_made=state.transfers_made,
        slashed_for=state.slashed_for,
        rules=state.rules,
        ended_tasks=(*state.ended_tasks, ended),
    )
