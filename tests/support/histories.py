"""Writes long chains into real stores, without running any node."""

from contextlib import ExitStack

from bqfl.ledger.blocks import NO_TRANSACTIONS
from bqfl.ledger.codec import BlobId, decode
from bqfl.ledger.genesis import Plan
from bqfl.ledger.records import Approval
from bqfl.node.core.events import Writes
from bqfl.node.storage.store import Store
from tests.support import blocks


def make_block(chain, transactions=NO_TRANSACTIONS, value=1):
    """The commit, and the chain after it."""
    values = [value] * (len(chain.plan.parameters) // 4)
    workers = () if chain.is_finished else chain.workers
    updates = [blocks.update(chain, worker, values) for worker in workers]
    executed = blocks.execute(chain, updates, transactions)
    return blocks.certify(chain, executed.block), executed.chain


def open_store(home):
    return Store(home.store_path, True, home.read_settings().keep_blocks or None)


def grow(homes, count=1, plan=b"", batch=1, value=1, **change):
    """Adds blocks to homes that have one head. The last holds the change or the plan, if any."""
    with ExitStack() as stack:
        stores = [stack.enter_context(open_store(home)) for home in homes]
        chain, writes = stores[0].get_chain(homes[0].read_genesis()), Writes()
        for left in reversed(range(count)):
            transactions = NO_TRANSACTIONS
            if (plan or change) and not left:
                task = BlobId.of(plan) if plan else None
                approval = Approval(chain.state.epoch, task=task, **change)
                transactions = blocks.approve(chain, approval, decode(plan, Plan) if plan else None)
            commit, chain = make_block(chain, transactions, value)
            writes.commits.append(commit)
            writes.state = chain.state
            if transactions.approvals:
                writes.changes = (*stores[0].get_changes(), commit.seal)
            if transactions.plan:
                writes.blobs = {BlobId.of(blob): blob for blob in (plan, commit.block.parameters)}
            if left % batch == 0:
                for store in stores:
                    store.write(writes)
                writes = Writes()
    return chain


def measure_home(home):
    return sum(path.stat().st_size for path in home.path.rglob("*") if path.is_file())
