from pathlib import Path


class NodeError(Exception):
    """The node cannot run as set up. The message names the cause and the cure."""


class DeadEnd(NodeError):
    """The chain is in a state that only its operators can resolve, such as a fork."""


class MissingInput(NodeError):
    """A home lacks a file of a task. Its node still votes."""

    def __init__(self, what: str, path: Path) -> None:
        super().__init__(f"{path} is missing, so this home lacks {what}")
        self.what = what
