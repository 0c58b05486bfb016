"""Tries a user's own methods before anything is written, so that a mistake costs seconds."""

from collections.abc import Mapping

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.dry_chain import DryChain
from bqfl.ledger.genesis import Plan
from bqfl.node.attacks.kinds import Hostility
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Spec
from bqfl.qnn.user_code import Code

_WORKERS = 3
_ROUNDS = 2  # the second is the first to find something in a state
_LOCAL_STEPS = 2


def rehearse(
    plan: Plan, spec: Spec, code: Code, reference: Samples, attacks: Mapping[str, Hostility]
) -> None:
    """A few workers train on parts of the reference set, and one more makes each attack."""
    from bqfl.node.process.assembly import Assembly
    from bqfl.qnn.classifier import Classifier

    steps, epochs = min(spec.local_steps, _LOCAL_STEPS), min(spec.local_epochs, 1)
    short = replace(spec, local_steps=steps, local_epochs=epochs, privacy=None)
    classifier = Classifier(short, reference, code)
    hostile = {attack._replace(first_round=0) for attack in attacks.values()}
    learners = {
        f"worker-{index}": Assembly(f"worker-{index}", attack).make_learner(
            plan,
            classifier,
            reference.take(slice(index % 2, None, 1 + index % _WORKERS)),
            reference,
        )
        for index, attack in enumerate([None] * _WORKERS + sorted(hostile))
    }
    chain = DryChain(plan, learners)
    for round in range(1, _ROUNDS + 1):
        if not chain.train(is_scored=True):
            files = " or ".join(dict.fromkeys(f.origin for k, f in code.items() if k != "circuit"))
            raise UserError(
                f"{files or 'the task'}: in round {round} of a rehearsal, the chain's step gives "
                "values that are not finite; look for 0 / 0, as its state starts at 0"
            )
