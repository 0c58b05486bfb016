class NodeError(Exception):
    """The node cannot run as set up. The message names the cause and the cure."""
