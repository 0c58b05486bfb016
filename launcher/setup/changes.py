"""Prepares a home for a change that its operator approves: more rounds, or the next task."""

from bqfl.ledger.codec import BlobId, encode
from bqfl.ledger.genesis import CHAIN_FORMAT, Plan
from bqfl.ledger.records import Approval
from bqfl.ledger.state import Chain
from bqfl.ledger.transactions.changes import check_change, read_next_plan
from bqfl.node.storage.files import make_folder, write_toml, write_whole
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import TaskFiles, write_samples
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.user_code import Code


def make_change(chain: Chain, rounds: int | None = None, plan: Plan | None = None) -> Approval:
    """It also moves a chain to the latest rules. Raises `RuleError` if it would be refused."""
    content = encode(plan) if plan else None
    change = Approval(
        chain.state.epoch,
        rules=CHAIN_FORMAT if chain.state.rules < CHAIN_FORMAT else None,
        rounds=rounds,
        task=BlobId.of(content) if content else None,
    )
    check_change(chain, change)
    read_next_plan(chain, change, lambda blob: content)
    return change


def add_task(
    home: Home,
    number: int,
    plan: Plan,
    reference: Samples,
    shard: Samples | None,
    code: Code | None,
) -> TaskFiles:
    """For a task after the first, whether it is proposed or under way."""
    content = encode(plan)
    files = home.get_task_files(number, BlobId.of(content))
    make_folder(files.path)
    write_whole(files.plan_path, content)
    files.write_code(code or {})
    for samples, path in ((shard, files.shard_path), (reference, files.reference_path)):
        if samples is not None:
            write_samples(path, samples)
    return files


def approve(home: Home, change: Approval) -> None:
    """Replaces any earlier approval. The node signs it when it next runs, or within a second."""
    write_toml(home.approval_path, change)
