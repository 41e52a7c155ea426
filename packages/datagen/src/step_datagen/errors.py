"""The errors that a user can mend."""


class StepError(Exception):
    """A user's mistake. The message names the cause and the cure, and needs no traceback."""
