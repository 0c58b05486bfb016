class LearningError(Exception):
    """Data, a circuit or a setting cannot be used. The message names the cause and the cure."""
