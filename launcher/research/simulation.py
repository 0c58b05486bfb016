"""Runs a task on the production core in virtual time. It gives a chain, and no timings."""

from collections.abc import Collection

from bqfl.launcher.setup.attacks import get_attacks
from bqfl.launcher.setup.members import Applicant, get_roles
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import Hash
from bqfl.ledger.records import UpdateScore
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.jobs import Learner, ScoreJob, Trained, TrainJob
from bqfl.node.process.assembly import Assembly
from bqfl.node.sim.toy import get_identity
from bqfl.node.sim.world import World
from bqfl.qnn.methods.base import Attack

_IDLE_BLOCKS_MAX = 20
_VIRTUAL_S_PER_ROUND_MAX = 60


class _SharedScoring:
    """Honest validators all give an update the same mark, so it is computed once."""

    def __init__(self, learner: Learner, scorer: Learner, marks: dict[Hash, UpdateScore]) -> None:
        self._learner, self._scorer, self._marks = learner, scorer, marks
        self.releases_max = learner.releases_max

    def train(self, job: TrainJob) -> Trained:
        return self._learner.train(job)

    def score(self, job: ScoreJob) -> UpdateScore:
        if job.digest not in self._marks:
            self._marks[job.digest] = self._scorer.score(job)
        return self._marks[job.digest]


def simulate(task_setup: TaskSetup, absent: Collection[str] = ()) -> World:
    """Ends with the last round, or when the chain has stopped training."""
    roles, attacks, shards = (
        get_roles(task_setup.task),
        get_attacks(task_setup.task),
        task_setup.deal_shards(),
    )
    identities = {name: get_identity(name) for name in roles}
    genesis = task_setup.make_genesis(
        Applicant(name, roles[name], keys.signing_key, keys.link_key)
        for name, keys in identities.items()
    )
    world = World(genesis)
    world.network.delay_s = (0.001, 0.001)  # so that messages arrive in batches, which is faster
    world.checker.liars.update(attacks)
    marks: dict[Hash, UpdateScore] = {}
    plan, classifier, reference = genesis.plan, task_setup.classifier, task_setup.reference
    scorer = Assembly("", None).make_learner(plan, classifier, None, reference)
    for name in [name for name in roles if name not in absent]:
        assembly = Assembly(name, attacks.get(name))
        learner: Learner = assembly.make_learner(plan, classifier, shards.get(name), reference)
        if not assembly.attack or not assembly.attack.method.overrides(Attack, "misjudge"):
            learner = _SharedScoring(learner, scorer, marks)
        world.add(name, identities[name], learner)
        process = world.processes[name]
        process.make_core, process.requests = (
            assembly.make_core,
            OperatorRequests(wait_for_all=not absent),
        )
        process.training_s = process.scoring_s = 0
    world.start()
    world.run_until(
        lambda: world.chain.is_finished or world.chain.state.idle_blocks >= _IDLE_BLOCKS_MAX,
        limit_s=600 + _VIRTUAL_S_PER_ROUND_MAX * genesis.task.rounds,
    )
    return world
