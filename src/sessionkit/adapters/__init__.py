"""Decides who is calling, and opens their session.

This package imports no framework; `.mcp` and `.fastmcp` do.
"""

from ._base import BaseAdapter
from ._identity._caller import Caller, token_owner
from ._identity._sources import (
    by_conversation,
    by_handle,
    by_name,
    by_project,
    by_transport,
    by_user,
)

__all__ = [
    "BaseAdapter",
    "Caller",
    "by_conversation",
    "by_handle",
    "by_name",
    "by_project",
    "by_transport",
    "by_user",
    "token_owner",
]
