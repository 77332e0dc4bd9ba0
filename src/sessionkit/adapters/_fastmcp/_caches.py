"""Keeps what came from a session out of FastMCP's `ResponseCachingMiddleware`.

It would give one caller's handle or cart to the next. It lets no result opt out, and it may be
added later, or to a server that mounts ours. So importing this module wraps the hooks of its class.
Whatever uses no session is cached as before.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from fastmcp.server.middleware.caching import ResponseCachingMiddleware

from .._call import running_call

# For each cache that this request is passing through, whether a session has been used.
_cache_watches: ContextVar[tuple[list[bool], ...]] = ContextVar("sessionkit.caches", default=())


class _NotForCache(BaseException):
    """Carries a result past the code that would store it."""


def keep_from_caches() -> None:
    """Say that the result of this request depends on a session."""
    for watch in _cache_watches.get():
        watch.append(True)


def _except_sessions(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a hook of the cache so that it never stores what came from a session."""

    @wraps(hook)
    async def guarded(cache: Any, context: Any, call_next: Any) -> Any:
        if running_call() is not None:
            return await call_next(context)
        uses: list[bool] = []

        async def watched(context: Any) -> Any:
            result = await call_next(context)
            if uses:
                raise _NotForCache(result)
            return result

        token = _cache_watches.set((*_cache_watches.get(), uses))
        try:
            return await hook(cache, context, watched)
        except _NotForCache as escaped:
            return escaped.args[0]
        finally:
            _cache_watches.reset(token)

    return guarded


# The hooks that list need it too: in FastMCP 3.4.0 they fail if any middleware follows them.
for _name, _hook in list(vars(ResponseCachingMiddleware).items()):
    if _name.startswith(("on_call_", "on_read_", "on_get_", "on_list_")):
        setattr(ResponseCachingMiddleware, _name, _except_sessions(_hook))
