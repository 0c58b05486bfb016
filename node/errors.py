class NodeError(Exception):
    """The node cannot run as set up. The message names the cause and the cure."""


class DeadEnd(NodeError):
    """The chain is in a state that only its operators can resolve, such as a fork."""
