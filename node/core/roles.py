"""The two roles that need the learner: the worker and the validator."""

import math

from msgspec.structs import replace

from bqfl.ledger.codec import Hash
from bqfl.ledger.records import Header, Update, UpdateScore, Verdict
from bqfl.ledger.signing import Authentic
from bqfl.node.core.collection import Collection, PreviousHeight
from bqfl.node.core.context import Context
from bqfl.node.core.events import WorkerState
from bqfl.node.core.jobs import Attempt, Progress, ScoreJob, Trained, TrainJob


class Worker:
    """Trains, and publishes the result as an update. It outlives a height, because an idle block
    leaves its training valid."""

    def __init__(self, context: Context, memory: WorkerState) -> None:
        self.late_updates = 0
        self._context = context
        self.start_task(memory)

    def start_task(self, memory: WorkerState | None = None) -> None:
        task = self._context.chain.state.task_number
        self.releases_max = math.inf  # until the learner says otherwise
        self._memory = memory if memory and memory.task == task else WorkerState(task=task)
        self._running: Attempt | None = None
        self._trained: Trained | None = None
        self._released: Trained | None = None

    @property
    def releases(self) -> int:
        """In the current task."""
        return self._memory.releases

    @property
    def can_train(self) -> bool:
        is_repeat = self._released is not None and self._released.attempt == self._attempt
        return self.releases < self.releases_max or is_repeat

    def assume_releases(self, through_height: int) -> None:
        """After a lost store, or with new keys. A worker releases at most one result a height."""
        count = through_height - self._context.chain.state.task_began_at
        if count > self.releases:
            self._remember(replace(self._memory, releases=count))

    @property
    def _attempt(self) -> Attempt:
        state = self._context.chain.state
        return Attempt(state.round, state.attempt)

    def on_trained(self, trained: Trained) -> None:
        self._running, self._trained = None, trained
        if trained.attempt != self._attempt:
            self._report_late(trained.attempt.round + 1)

    def on_learner_lost(self) -> None:
        """Its job will give no result, so the next learner must start another."""
        self._running = None

    def on_commit(self, header: Header, own_update: Hash) -> None:
        """Call for a block that trained, if we had sent an update for it."""
        if not any(o.update == own_update and o.standing != "late" for o in header.outcomes):
            self._report_late(header.rounds_trained)

    def next_update(self) -> Authentic[Update] | None:
        """Starts training if need be, and publishes the update once it is there."""
        context, trained = self._context, self._trained
        state = context.chain.state
        before = self._memory.before if self._memory.round == state.round else self._memory.after
        if trained is None or trained.attempt != self._attempt:
            if self._running is None:
                self._running = self._attempt
                context.effects.jobs.append(TrainJob.of(context.chain, before))
            return None
        if trained is not self._released:
            self._released = trained
            is_limited, task = self.releases_max < math.inf, state.task_number
            if trained.memory or is_limited:
                releases = self.releases + is_limited
                self._remember(WorkerState(state.round, before, trained.memory, releases, task))
        height = context.chain.next_height
        return context.publish(
            Update(height, state.head, trained.label_counts, trained.loss, trained.values)
        )

    def _remember(self, memory: WorkerState) -> None:
        self._memory = self._context.effects.writes.memory = memory

    def _report_late(self, round: int) -> None:
        self.late_updates += 1
        self._context.effects.warnings.append(
            f"our update for round {round} was late, and the chain went on without it"
        )


class Validator:
    """For one height. Scores each update as it arrives, and signs all the marks at once."""

    def __init__(self, context: Context, collection: Collection, past: PreviousHeight) -> None:
        self._context = context
        self._earlier = list(past.values)
        self._accepted = {name: values for name, values in past.values if name in past.accepted}
        self._collection = collection
        self._marks: dict[Hash, UpdateScore | None] = {}

    def on_mark(self, mark: UpdateScore) -> None:
        if mark.update in self._marks:
            self._marks[mark.update] = mark

    def next_verdict(self) -> Authentic[Verdict] | None:
        context, state = self._context, self._context.chain.state
        for update in self._collection.updates.values():
            if update.digest not in self._marks:
                self._marks[update.digest] = None
                earlier = tuple(values for name, values in self._earlier if name != update.signer)
                self._earlier.append((update.signer, update.record.values))
                job = ScoreJob(
                    update.digest,
                    update.record,
                    state.parameters,
                    state.held_classes,
                    earlier,
                    self._accepted.get(update.signer),
                    state.attempt,
                    Progress.of(context.chain),
                )
                context.effects.jobs.append(job)
        marks = tuple(mark for mark in self._marks.values() if mark)
        if not self._collection.are_updates_closed or len(marks) < len(self._marks):
            return None
        return context.publish(Verdict(context.chain.next_height, state.head, marks))
