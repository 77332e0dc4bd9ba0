"""Bounded state between the tool calls of an MCP server."""

from ._version import __version__ as __version__

# Names load on first use, so that `sessionkit status` starts without attrs, cattrs or asyncio.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._config import DEFAULT_SESSION_ID, Quota, SessionConfig
    from ._engine._encryption import generate_key
    from ._errors import (
        BackendError,
        InvalidSessionId,
        LimitExceeded,
        MissingState,
        Reason,
        SessionBusy,
        SessionError,
        SessionNotFound,
        StateError,
        require,
    )
    from ._store._session import Session, current_session
    from ._store._store import SessionStore
    from ._values import Change, Ended, Revision, SessionInfo, Snapshot, Stats, Turn, Usage

__all__ = [
    "DEFAULT_SESSION_ID",
    "BackendError",
    "Change",
    "Ended",
    "InvalidSessionId",
    "LimitExceeded",
    "MissingState",
    "Quota",
    "Reason",
    "Revision",
    "Session",
    "SessionBusy",
    "SessionConfig",
    "SessionError",
    "SessionInfo",
    "SessionNotFound",
    "SessionStore",
    "Snapshot",
    "StateError",
    "Stats",
    "Turn",
    "Usage",
    "current_session",
    "generate_key",
    "require",
]

if not TYPE_CHECKING:  # A visible __getattr__ would let type checkers accept misspelled imports.

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in __all__:
            for home in (
                "_errors",
                "_config",
                "_values",
                "_engine._encryption",
                "_store._session",
                "_store._store",
            ):
                if hasattr(module := import_module(f"{__name__}.{home}"), name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(__all__)


del TYPE_CHECKING
