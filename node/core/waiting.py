"""Explains a pause to people: whom the node is waiting for, and why."""

from collections import Counter
from typing import TYPE_CHECKING

from bqfl.node.core.limits import LAG_BLOCKS_MAX, get_backoff_s
from bqfl.node.core.wire import Waiting

if TYPE_CHECKING:
    from bqfl.node.core.machine import Core

BUDGETS_SPENT = "in vain, as these have spent their privacy budget"
TOO_MANY_MUTED = "in vain, as too many members have forgotten what they signed"

_NOTICEABLE_S = 1.0


def explain_wait(core: "Core") -> Waiting:
    chain, context = core.chain, core.context
    leads = sorted(core.peers.get_leads().values(), reverse=True)
    lead = leads[chain.faulty_max] if len(leads) > chain.faulty_max else 0
    absent = tuple(name for name in chain.members if not core.peers.is_present(name))
    forks = {name: height for name, height in core.peers.forks.items() if name in chain.members}
    if len(chain.members) - len(forks) < chain.quorum:
        return Waiting(f"in vain, as the chain forked at height {min(forks.values())}", (*forks,))
    if context.me in chain.admitted and not chain.admitted[context.me].is_voter:
        return _get_hearsay(core, absent)
    if not context.is_member:
        return Waiting("to be admitted as a member")
    if lead > LAG_BLOCKS_MAX:
        return Waiting(f"to catch up on {lead} blocks")
    if muted := _get_muted_for_good(core):
        return Waiting(TOO_MANY_MUTED, muted)
    if core.store_guard.muted_through != 0:
        return Waiting("for the others to pass every height it may have signed at", absent)
    if chain.is_finished:
        return Waiting()
    if not core.gate.is_open:
        return Waiting("for all members to start", tuple(core.gate.get_missing()))
    if len(chain.members) - len(absent) < chain.quorum:
        return Waiting(f"for a quorum of {chain.quorum}", absent)
    if not core.store_guard.remembers:
        return Waiting(
            "to hear what its peers saw it sign", tuple(core.store_guard.get_unanswered())
        )
    if context.now < core.height.began_at + _NOTICEABLE_S:
        return Waiting()
    return _explain_phase(core)


def _get_muted_for_good(core: "Core") -> tuple[str, ...]:
    """The muted, if the rest are too few for a quorum and nobody has any blocks left to fetch."""
    chain, peers = core.chain, core.peers
    muted = tuple(name for name in chain.members if peers.is_muted(name))
    if len(chain.members) - len(muted) >= chain.quorum or not core.gate.is_open:
        return ()
    statuses = (peers[name].status for name in chain.members if peers.is_present(name))
    return muted if all(s and s.height == chain.state.height for s in statuses) else ()


def _get_hearsay(core: "Core", absent: tuple[str, ...]) -> Waiting:
    """An observer takes no part, so it repeats what most members say."""
    said = Counter(
        s.waiting for n in core.chain.members if n not in absent and (s := core.peers[n].status)
    )
    if not said:
        return Waiting() if core.chain.is_finished else Waiting("to reach a member", absent)
    return said.most_common(1)[0][0]


def _explain_phase(core: "Core") -> Waiting:
    chain, collection, agreement = core.chain, core.height.collection, core.height.agreement
    if core.context.now < core.height.began_at + get_backoff_s(chain.state.idle_blocks):
        return Waiting(f"after {chain.state.idle_blocks} blocks with too few accepted updates")
    if not collection.are_updates_closed:
        spent = tuple(name for name in chain.workers if core.peers.has_spent_budget(name))
        if len(chain.workers) - len(spent) < chain.updates_min:
            return Waiting(BUDGETS_SPENT, spent)
        undelivered = [name for name in chain.workers if name not in collection.updates]
        return Waiting("for updates", tuple(collection.get_missing_updates() or undelivered))
    if not collection.is_closed:
        return Waiting("for verdicts", tuple(collection.get_missing_verdicts()))
    if "propose" in agreement.consensus.get_timers():
        return Waiting("for a proposal", (chain.get_proposer(agreement.consensus.round),))
    return Waiting("for votes", tuple(agreement.get_missing_votes("precommit")))
