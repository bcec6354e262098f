"""Errors that a user can act on."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in a config, a file or an argument. The message names the cause and the fix."""


def unknown(what: str, name: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest match."""
    valid = sorted(choices)
    nearest = difflib.get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {what} {name!r}.{hint} Valid choices: {', '.join(valid)}.")
