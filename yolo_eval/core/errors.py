"""The errors that users are meant to read."""


class InputError(Exception):
    """Something the user gave is missing or wrong. The message names the cause; the command exits with status 2."""


class OutputError(InputError):
    """A result could not be written: a full disk, say, or a read-only folder."""


class RunError(RuntimeError):
    """The input is sound, but the run cannot go on, as when a rank has died. The command exits with status 3."""
