"""The errors that users are meant to read."""


class InputError(Exception):
    """Something the user gave is missing or wrong. The message names the cause; the command exits with status 2."""


class OutputError(InputError):
    """A result could not be written: a full disk, say, or a read-only folder."""
