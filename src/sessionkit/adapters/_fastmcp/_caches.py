"""Keeps what came from a session out of FastMCP's `ResponseCachingMiddleware`.

It would give one caller's handle or cart to the next. It lets no result opt out, and it may be on a
server that mounts ours, to which nothing leads. So the first adapter wraps the hooks of its class.
Whatever uses no session is cached as before.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from fastmcp.server.middleware.caching import ResponseCachingMiddleware

from .._call import running_call, watching_calls


class _NotForCache(BaseException):
    """Carries a result past the code that would store it."""


@cache
def guard_response_caches() -> None:
    # The hooks that list need it too: in FastMCP 3.4.0 they fail if any middleware follows them.
    for name, hook in list(vars(ResponseCachingMiddleware).items()):
        if name.startswith(("on_call_", "on_read_", "on_get_", "on_list_")):
            setattr(ResponseCachingMiddleware, name, _except_sessions(hook))


def _except_sessions(hook: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(hook)
    async def guarded(cache: Any, context: Any, call_next: Any) -> Any:
        if running_call() is not None:
            return await call_next(context)

        async def watched(context: Any) -> Any:
            with watching_calls() as calls:
                result = await call_next(context)
            if calls:
                raise _NotForCache(result)
            return result

        try:
            return await hook(cache, context, watched)
        except _NotForCache as escaped:
            return escaped.args[0]

    return guarded
