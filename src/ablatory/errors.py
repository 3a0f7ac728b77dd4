"""Errors that a user can act on. Each message names the cause and the fix."""


class AblatoryError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(AblatoryError):
    """A file, a setting or an argument cannot be used."""

    exit_status = 2


def explain(error: OSError) -> str:
    """A full disk or a read-only folder, without its error number."""
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
