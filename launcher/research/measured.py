"""Reads a run on real processes: its chain, and where each block's time went on each node."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from bqfl.launcher.errors import UserError
from bqfl.launcher.research.record import RunRecord, record_chain
from bqfl.launcher.setup.folder import RunFolder
from bqfl.node.errors import NodeError
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import find_homes
from bqfl.node.storage.store import Store
from bqfl.node.storage.timing import Timing
from bqfl.qnn.data.samples import Samples


def record_folder(path: Path, checkpoints: int) -> RunRecord:
    folder = RunFolder(path)
    if not folder.is_set_up:
        raise UserError(f"{path} is not a run's folder; give one made by `bqfl run` or `bqfl init`")
    with StoredChain.longest(path) as stored, ExitStack() as stack:
        heights = range(1, stored.get_tip().state.height + 1)
        if not heights:
            raise UserError(f"{path} has no blocks yet; run it first")
        commits, test = map(stored.store.get_commit, heights), Samples.load(folder.test_path)
        setup = folder.read_setup()
        record = record_chain(
            setup.task, stored.genesis, commits, stored.classifier, test, checkpoints
        )
        record.task, record.unconfirmed = setup.settings, setup.unconfirmed
        stores = {}
        for home in find_homes(path):
            with suppress(NodeError):
                store = stack.enter_context(Store(home.store_path))
                stores[home.read_settings().name] = store, store.get_state().height
        sent_bytes = 0
        for height in heights:
            timings = {
                name: s.get_timing(height) for name, (s, head) in stores.items() if head >= height
            }
            sent_bytes += sum(timing.sent_bytes for timing in timings.values())
            for phase, seconds in _get_phases(timings).items():
                if seconds:
                    curve = record.timings.setdefault(phase, {})
                    curve[stored.get_header(height).rounds_trained] = statistics.fmean(seconds)
    record.is_simulated, record.sent_bytes_per_block = False, sent_bytes / len(heights)
    return record


def _get_phases(timings: dict[str, Timing]) -> dict[str, Sequence[float]]:
    """For one block, what each phase took on each node that had a part in it."""
    signed_at = {
        name: t.update_arrivals[name] for name, t in timings.items() if name in t.update_arrivals
    }
    each = timings.values()
    return {
        "training": [t.training_s for t in each if t.training_s],
        "validation": [t.validation_s for t in each if t.validation_s],
        "block generation": [t.generation_s for t in each if t.generation_s],
        "commit": [t.committed_at - t.proposal_at for t in each if t.proposal_at],
        "communication": [
            arrived_at - signed_at[sender]
            for receiver, timing in timings.items()
            for sender, arrived_at in timing.update_arrivals.items()
            if sender != receiver and sender in signed_at
        ],
    }
