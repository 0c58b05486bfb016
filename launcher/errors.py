from bqfl.ledger.errors import RuleError
from bqfl.node.errors import NodeError
from bqfl.qnn.errors import LearningError


class UserError(Exception):
    """A mistake that the user can put right. The message names the cause and the cure."""


ERRORS = (UserError, NodeError, LearningError, RuleError)  # mistakes that a user can put right
