"""For a node that is behind: pulls committed blocks, or a snapshot where a peer offers one."""

import math
from collections.abc import Iterator, Sequence

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import BlobId, Name
from bqfl.ledger.errors import RuleError, require
from bqfl.ledger.records import Commit, Header, Seal
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain, MissingPlan, State
from bqfl.node.core.blobs import ENVELOPE_BYTES, Blobs
from bqfl.node.core.context import Context
from bqfl.node.core.limits import LAG_BLOCKS_MAX, REPLAY_S_MAX
from bqfl.node.core.peers import Peers
from bqfl.node.core.rotation import Rotation
from bqfl.node.core.wire import FetchBlob, GetBlocks, Offer

_OFFERS_MAX = 16  # on a slow link, a snapshot may arrive after we have asked several more peers


class CatchUp:
    """Asks peers that are ahead for what follows our head, and checks what they send."""

    def __init__(self, context: Context, peers: Peers, blobs: Blobs) -> None:
        self._context = context
        self._peers = peers
        self._blobs = blobs
        self._rotation = Rotation(context)
        self._behind_since = math.inf  # without any progress
        self._far_behind_since = math.inf
        self._requests: dict[Name, GetBlocks] = {}
        self._offers: dict[BlobId, Seal] = {}
        self._snapshot: tuple[Seal, State] | None = None  # checked, but perhaps without its plan
        self._awaited_plan: BlobId | None = None

    def on_progress(self) -> None:
        self._behind_since, self._awaited_plan = math.inf, None

    def on_blocks(self, peer: Name, commits: Sequence[Commit]) -> Iterator[tuple[Commit, Chain]]:
        """Checks each new block against the context's chain, so commit one before the next."""
        context = self._context
        require(self._rotation.accepts(peer), "blocks that we did not ask for")
        try:
            for commit in commits:
                if read(commit.block.header, Header).height > context.chain.state.height:
                    yield commit, apply_commit(context.chain, commit, self._blobs.get)
        except MissingPlan as missing:
            context.member_history.check(commit.seal)  # or we might wait for a plan in vain
            self._await(missing.plan)
        except RuleError:
            self._rotation.on_reply(peer, was_sound=False)
            raise
        # Old blocks are no delivery, or a liar that sent only those would always be first.
        has_helped = context.chain.state.height > self._requests[peer].after or self._lacks_plan()
        self._rotation.on_reply(peer, was_sound=has_helped)

    def on_offer(self, peer: Name, offer: Offer) -> None:
        """The rotation goes on waiting until the snapshot is in, so an empty promise times out."""
        context, known = self._context, self._context.member_history.epoch
        is_welcome = self._rotation.accepts(peer) and self._requests[peer].epoch is not None
        require(is_welcome, "an offer that we did not ask for")
        context.learn_changes(offer.changes)
        if offer.head is None:
            self._rotation.on_reply(peer, was_sound=context.member_history.epoch > known)
            return
        header = context.member_history.check(offer.head)
        if header.state and header.height > context.chain.state.height:
            self._offers[header.state] = offer.head
            self._offers = dict(list(self._offers.items())[-_OFFERS_MAX:])
            context.expect_bytes(header.state.size + ENVELOPE_BYTES)
            self._rotation.follow_up(peer, FetchBlob(header.state))

    def on_blob(self, peer: Name, blob: BlobId, content: bytes) -> bool:
        """Returns whether it is a snapshot that we were offered."""
        if (seal := self._offers.pop(blob, None)) is None:
            return False
        state = self._context.member_history.open_snapshot(seal, content)
        self._snapshot = self._snapshot or (seal, state)
        self._rotation.on_reply(peer, was_sound=True)
        return True

    def take_snapshot(self) -> tuple[Seal, Chain] | None:
        """One that is checked, complete, and ahead of us."""
        if self._snapshot is None:
            return None
        (seal, state), chain = self._snapshot, self._context.chain
        if state.plan_id and state.plan_id not in self._blobs and state.height > chain.state.height:
            self._await(state.plan_id)
            return None
        self._snapshot = None
        if state.height <= chain.state.height:
            return None
        return seal, Chain.load(chain.genesis, state, self._blobs.get)

    def advance(self) -> None:
        context, height = self._context, self._context.chain.state.height
        leads = self._peers.get_leads()
        is_far = self._peers.get_sure_lead() > LAG_BLOCKS_MAX
        self._far_behind_since = min(self._far_behind_since, context.now) if is_far else math.inf
        if self._rotation.is_waiting() or self._lacks_plan() or not leads:
            return
        self._behind_since = min(self._behind_since, context.now)
        holders = [peer for peer in leads if self._peers.has_block(peer, height + 1)]
        wait_s = 0.0
        if height and not holders:  # one that has yet to connect may spare us the gap
            wait_s = context.limits.pull_timeout_s
        elif max(leads.values()) <= LAG_BLOCKS_MAX and context.is_member:
            wait_s = context.limits.relay_after_s  # the votes are probably about to arrive
        if not context.has_reached(self._behind_since + wait_s):
            return
        # The only holder may be a liar, which serves blocks more slowly than the chain grows.
        is_patient = context.now < self._far_behind_since + REPLAY_S_MAX
        peer = self._rotation.choose(leads, preferred=holders if is_patient else ())
        takes_snapshot = not height or peer not in holders
        request = GetBlocks(height, context.member_history.epoch if takes_snapshot else None)
        self._requests[peer] = request
        self._rotation.ask(peer, request)

    def _lacks_plan(self) -> bool:
        return self._awaited_plan is not None and self._awaited_plan not in self._blobs

    def _await(self, plan: BlobId) -> None:
        self._awaited_plan = plan
        self._blobs.want(plan)
