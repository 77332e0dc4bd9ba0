"""Turns what a database says into an error of ours, which names the cause and the remedy."""

import re
from collections.abc import Mapping

from .._errors import BackendError
from ._interface import Unavailable

# For each kind of error: a pattern for what the database says, and what we say to that.
Causes = Mapping[type[BackendError], Mapping[str, str]]

AWAY: Causes = {Unavailable: {"": "is unavailable. Try again when it is back"}}


def explain(subject: str, said: str, shown: object, *tables: Causes) -> BackendError:
    """Take the first cause that matches what was `said`, as one must. The error quotes `shown`."""
    kind, advice = next(
        (kind, advice)
        for table in tables
        for kind, causes in table.items()
        for pattern, advice in causes.items()
        if re.search(pattern, said)
    )
    cause, _, remedy = advice.partition(". ")
    return kind(f"{subject} {cause} ({str(shown).rstrip('.')}). {remedy}.")
