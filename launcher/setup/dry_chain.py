"""A task's learning without its protocol: no keys, no votes, and every update accepted."""

from collections.abc import Mapping

from bqfl.ledger.blocks import apply_rulings
from bqfl.ledger.codec import Name
from bqfl.ledger.genesis import CHAIN_FORMAT, Genesis, Plan
from bqfl.ledger.members import Member
from bqfl.ledger.records import Signed, Update
from bqfl.ledger.signing import Authentic
from bqfl.ledger.state import Chain
from bqfl.ledger.validation import Ruling
from bqfl.node.core.jobs import Learner, Progress, ScoreJob, TrainJob


class DryChain:
    """Takes the same steps as a real chain of those workers would."""

    def __init__(self, plan: Plan, learners: Mapping[Name, Learner]) -> None:
        members = tuple(Member(name, "worker", b"", b"", 0) for name in sorted(learners))
        self.chain = Chain.start(Genesis(CHAIN_FORMAT, members, None, plan.task, plan.parameters))
        self._learners = learners
        self._memories = dict.fromkeys(learners, b"")

    def train(self, is_scored: bool = False) -> bool:
        """Tries one round, and returns whether it gave a model. Each worker scores its own."""
        chain, state, rulings = self.chain, self.chain.state, []
        for name in chain.workers:
            trained = self._learners[name].train(TrainJob.of(chain, self._memories[name]))
            self._memories[name] = trained.memory
            update = Update(0, b"", trained.label_counts, trained.loss, trained.values)
            ruling = Ruling(Authentic(update, Signed(name, b"", b""), b""), "accepted")
            if is_scored:
                job = ScoreJob(b"", update, state.parameters, state.held_classes)
                mark = self._learners[name].score(job._replace(progress=Progress.of(chain)))
                passing = max(mark.score, chain.task.screening.reputation_min)
                ruling = ruling._replace(score=passing, expected_norm=mark.expected_norm)
            rulings.append(ruling)
        self.chain = chain.with_state(apply_rulings(chain, rulings))
        return self.chain.state.round > state.round
