"""The built-in sources for `identify=`."""

import os
from collections.abc import Callable, Mapping

from attrs import frozen

from ..._config import DEFAULT_SESSION_ID
from ._caller import Caller, looks_random, token_owner

# Where ChatGPT, Codex (twice), VS Code and OpenCode put their conversation id in `_meta`.
_CODEX_TURN = "x-codex-turn-metadata"
_CONVERSATION_KEYS = (
    "openai/session",
    "threadId",
    _CODEX_TURN,
    "vscode.conversationId",
    "sessionID",
)


@frozen(eq=False, repr=False)
class Source:
    """`pick` answers from the caller and their owner. The resolver reads the id argument."""

    name: str
    pick: Callable[[Caller, str | None], str | None]

    def __call__(self, caller: Caller) -> str | None:
        return self.pick(caller, token_owner(caller))

    def __repr__(self) -> str:
        return f"by_{self.name}"


def _conversation(caller: Caller, owner: str | None) -> str | None:
    """Anybody who is not signed in may be one of many, also behind stdio."""
    for key in filter(caller.meta.__contains__, _CONVERSATION_KEYS):
        found = caller.meta[key]
        if key == _CODEX_TURN:
            found = found.get("thread_id") if isinstance(found, Mapping) else None
        if isinstance(found, str) and found.strip() and (owner or looks_random(found)):
            return found
    return None


by_handle = Source("handle", lambda caller, owner: None)
"""The `<noun>_id` argument, which must be a live handle."""

by_name = Source(
    "name", lambda caller, owner: DEFAULT_SESSION_ID if caller.local or owner else None
)
"""The `<noun>_id` argument as a name that the caller chooses. A stranger's must look random."""

by_conversation = Source("conversation", _conversation)
"""The conversation id that a host puts in `_meta`."""

by_transport = Source("transport", lambda caller, owner: caller.transport_id)
"""A verified protocol session, which exists before protocol 2026-07-28."""

by_project = Source("project", lambda caller, owner: os.curdir if caller.local else None)
"""For a local caller, a session of the working directory. Leave it out behind a gateway."""

by_user = Source("user", lambda caller, owner: "me" if owner else None)
"""One session for each signed-in owner."""
