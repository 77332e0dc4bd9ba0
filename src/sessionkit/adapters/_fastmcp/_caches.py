"""Keeps what came from a session out of FastMCP's `ResponseCachingMiddleware`.

It would give one caller's handle or cart to the next. It lets no result opt out, and it may be on a
server that mounts ours, to which nothing leads. So the adapter wraps the hooks of its class.
Whatever uses no session is cached as before.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from fastmcp.server.middleware.caching import ResponseCachingMiddleware

from .._call import running_calls, watching_blocks


class _NotForCache(BaseException):
    """Carries a result past the code that would store it."""


def guard_response_caches() -> None:
    # In FastMCP 3.4.0, the hooks that list work only with a `call_next` such as ours.
    for name, hook in list(vars(ResponseCachingMiddleware).items()):
        if name.startswith(("on_call_", "on_read_", "on_get_", "on_list_")):
            setattr(ResponseCachingMiddleware, name, _except_sessions(hook))


def _except_sessions(hook: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(hook)
    async def guarded(cache: Any, context: Any, call_next: Any) -> Any:
        if any(call.block for call in running_calls()):
            return await call_next(context)

        async def watched(context: Any) -> Any:
            with watching_blocks() as blocks:
                result = await call_next(context)
            if blocks:
                raise _NotForCache(result)
            return result

        try:
            return await hook(cache, context, watched)
        except _NotForCache as escaped:
            return escaped.args[0]

    return guarded
