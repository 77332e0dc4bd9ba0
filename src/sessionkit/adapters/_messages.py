"""Gets the text of a `SessionError` through to the model, where frameworks mask other errors."""

import logging
import re
from collections.abc import Callable

from .._errors import BackendError, SessionError

log = logging.getLogger("sessionkit")

ErrorMaker = Callable[[SessionError], Exception]  # Makes one whose text the framework shows.

# The frameworks use the same classes as authors do, whose own errors must stay as they are.
_WRAPPER = re.compile(
    "Error (executing tool|calling tool|reading resource|creating resource|rendering prompt)"
)


class _Unmasked:
    """Marks an error that is both ours and the framework's."""


def session_error_in(error: BaseException | None) -> SessionError | None:
    """The error itself, or the first in a task group's, if that holds no other kind."""
    while isinstance(error, ExceptionGroup) and error.split(SessionError)[1] is None:
        error = error.exceptions[0]
    return error if isinstance(error, SessionError) else None


def session_error_behind(error: BaseException | None) -> SessionError | None:
    """Like `session_error_in`, but also behind the errors that a framework wraps it in."""
    while error is not None and not isinstance(error, SessionError) and _WRAPPER.match(str(error)):
        error = error.__cause__ or error.__context__
    return session_error_in(error)


def explain(error: SessionError) -> str:
    """Return what the model may be told. Paths and addresses go to the log instead."""
    if not isinstance(error, BackendError) or isinstance(error, _Unmasked):
        return str(error)
    log.error("%s", error)
    return (
        "The session storage is unavailable. "
        "Try again in a moment, and check whether this call took effect."
    )


def unmasked(error: SessionError, make_error: ErrorMaker) -> SessionError:
    """Return an error that the framework lets through, and that the author can still catch."""
    if isinstance(error, _Unmasked):
        return error
    shown = make_error(error)
    kind: type[SessionError] = type(type(error).__name__, (type(shown), type(error), _Unmasked), {})
    both = kind.__new__(kind)
    both.args = shown.args
    both.__dict__ = vars(error) | vars(shown)
    both.__cause__ = error
    return both
