"""The one kind of failure that users are meant to read."""


class QuickSplatError(Exception):
    """A fault in the input or the set-up. Commands print its message alone and exit non-zero."""
