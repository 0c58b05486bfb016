"""What a strategy, a defence or an attack of your own is written against. See docs/methods.md."""

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.adam import adam, get_falling_rate, running_mean
from bqfl.qnn.methods.base import Attack, Defence, Score, Shared, State, Strategy, Update, Updates
from bqfl.qnn.methods.defences import ScoreAndClip
from bqfl.qnn.methods.fedadam import FedAdam
from bqfl.qnn.methods.fedavg import FedAvg
from bqfl.qnn.methods.fedprox import FedProx
from bqfl.qnn.methods.grad import Grad, score_gradient
from bqfl.qnn.methods.roles import Attacker, Validator, Worker
from bqfl.qnn.methods.scaffold import Scaffold

__all__ = [
    "Array",
    "Attack",
    "Attacker",
    "Defence",
    "FedAdam",
    "FedAvg",
    "FedProx",
    "Grad",
    "Samples",
    "Scaffold",
    "Score",
    "ScoreAndClip",
    "Shared",
    "State",
    "Strategy",
    "Update",
    "Updates",
    "Validator",
    "Worker",
    "adam",
    "get_falling_rate",
    "running_mean",
    "score_gradient",
]
