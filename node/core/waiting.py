"""Explains a pause to people: whom the node is waiting for, and why."""

from collections import Counter

from bqfl.ledger.state import Chain
from bqfl.node.core.context import Context
from bqfl.node.core.height import HeightState
from bqfl.node.core.limits import LAG_BLOCKS_MAX, get_backoff_s
from bqfl.node.core.lost_store import LostStoreGuard
from bqfl.node.core.peers import Peers
from bqfl.node.core.startup import StartGate
from bqfl.node.core.wire import Waiting

BUDGETS_SPENT = "in vain, as these have spent their privacy budget"
LACKING = "for data or code that these lack"
STEP_FAILED = "to try the round again, as the task's step gave values that are not finite"
TOO_MANY_MUTED = "in vain, as too many members have forgotten what they signed"

_NOTICEABLE_S = 1.0


def explain_wait(
    context: Context,
    peers: Peers,
    gate: StartGate,
    store_guard: LostStoreGuard,
    height: HeightState,
) -> Waiting:
    chain, lead = context.chain, peers.get_sure_lead()
    absent = tuple(name for name in chain.members if not peers.is_present(name))
    forks = {name: height for name, height in peers.forks.items() if name in chain.members}
    if len(chain.members) - len(forks) < chain.quorum:
        return Waiting(f"in vain, as the chain forked at height {min(forks.values())}", (*forks,))
    if context.me in chain.admitted and not chain.admitted[context.me].is_voter:
        return _get_hearsay(chain, peers, absent)
    if not context.is_member:
        return Waiting("to be admitted as a member")
    if lead > LAG_BLOCKS_MAX:
        return Waiting(f"to catch up on {lead} blocks")
    if gate.is_open and (muted := _get_muted_for_good(chain, peers)):
        return Waiting(TOO_MANY_MUTED, muted)
    if store_guard.muted_through != 0:
        return Waiting("for the others to pass every height it may have signed at", absent)
    if chain.is_finished:
        return Waiting()
    if not gate.is_open:
        missing = gate.get_missing()  # those present may only be waiting to hear from the absent
        unstarted = tuple(name for name in missing if name in absent)
        return Waiting("for all members to start", unstarted or tuple(missing))
    if len(chain.members) - len(absent) < chain.quorum:
        return Waiting(f"for a quorum of {chain.quorum}", absent)
    if not store_guard.remembers:
        return Waiting("to hear what its peers saw it sign", tuple(store_guard.get_unanswered()))
    if chain.state.has_step_failed:
        return Waiting(STEP_FAILED)
    if context.now < height.began_at + _NOTICEABLE_S:
        return Waiting()
    return _explain_phase(context, peers, height)


def _get_muted_for_good(chain: Chain, peers: Peers) -> tuple[str, ...]:
    """The muted, if the rest are too few for a quorum and nobody has any blocks left to fetch."""
    muted = tuple(name for name in chain.members if peers.is_muted(name))
    if len(chain.members) - len(muted) >= chain.quorum:
        return ()
    statuses = (peers[name].status for name in chain.members if peers.is_present(name))
    return muted if all(s and s.height == chain.state.height for s in statuses) else ()


def _get_hearsay(chain: Chain, peers: Peers, absent: tuple[str, ...]) -> Waiting:
    """An observer takes no part, so it repeats what most members say."""
    said = Counter(s.waiting for n in chain.members if n not in absent and (s := peers[n].status))
    if not said:
        return Waiting() if chain.is_finished else Waiting("to reach a member", absent)
    return said.most_common(1)[0][0]


def _explain_phase(context: Context, peers: Peers, height: HeightState) -> Waiting:
    chain, collection, agreement = context.chain, height.collection, height.agreement
    if context.now < height.began_at + get_backoff_s(chain.state.idle_blocks):
        return Waiting(f"after {chain.state.idle_blocks} blocks with too few accepted updates")
    if not collection.are_updates_closed:
        spent = tuple(name for name in chain.workers if peers.has_spent_budget(name))
        if len(chain.workers) - len(spent) < chain.updates_min:
            return Waiting(BUDGETS_SPENT, spent)
        lacking = tuple(name for name in chain.workers if peers.get_lack(name))
        if len(chain.workers) - len({*spent, *lacking}) < chain.updates_min:
            return Waiting(LACKING, lacking)
        undelivered = [name for name in chain.workers if name not in collection.updates]
        return Waiting("for updates", tuple(collection.get_missing_updates() or undelivered))
    if not collection.is_closed:
        return Waiting("for verdicts", tuple(collection.get_missing_verdicts()))
    if "propose" in agreement.consensus.get_timers():
        return Waiting("for a proposal", (chain.get_proposer(agreement.consensus.round),))
    return Waiting("for votes", tuple(agreement.get_missing_votes("precommit")))
