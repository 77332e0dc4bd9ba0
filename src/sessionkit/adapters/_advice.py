"""What to tell the model or the author when a call has no session, or no room."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from functools import cache, partial

from .. import _arguments
from .._errors import LimitExceeded, NewerState, NoRoom, StateError, WrongKeys

log = logging.getLogger("sessionkit")

_WATCHED = 100  # The latest calls under `by_transport`.
_ENOUGH = 10  # Fewer connections with one call may just be users who have only begun.
_SHARE = 0.8


def _checked_word(name: str, value: object, example: str) -> str:
    word = _arguments.text(name, value)
    if not (word.isascii() and word.isidentifier() and word[0].isalpha()):
        raise ValueError(
            f"{name} must be a word such as {example!r}, not {word!r}: "
            "it becomes part of tool names."
        )
    return word


class Advice:
    """`tools` names the tools that have a role, as part of a sentence. It is empty if none has."""

    def __init__(self, noun: str, plural: str | None, tools: Callable[[str], str]) -> None:
        self.noun = _checked_word("noun", noun, "cart")
        self.plural = f"{noun}s" if plural is None else _checked_word("plural", plural, "carts")
        self.tools = tools
        self.warn_once = cache(partial(log.warning, "%s"))
        self.connections: deque[str] = deque(maxlen=_WATCHED)

    def how_to_get_a_handle(self, owner: str) -> str:
        argument, creators = f"{self.noun}_id", self.tools("create")
        advice = f"Call {creators}, and pass the {argument} that it returns with every call."
        if not creators:
            self.warn_once(
                f"No tool gives a model a {argument}. Call sessions.install(server), write a "
                "tool with @sessions.inject(new=True), or name other sources in identify=."
            )
            advice = f"This server has no tool that starts one. Ask the user for a {argument}."
        if owner and (listing := self.tools("list")):
            advice += f" To find one that you have, call {listing}."
        return advice

    def note_call(self, connection: str) -> None:
        """Warn when nearly all recent connections have made a single call."""
        self.connections.append(connection)
        calls = list(Counter(self.connections.copy()).values())
        if calls.count(1) >= max(_ENOUGH, _SHARE * len(calls)):
            self.warn_once(
                f"Most connections make a single call, and each gets an empty {self.noun}. Have "
                "the client keep its connection open, or leave by_transport out of identify."
            )

    def for_unreadable(self, error: StateError) -> StateError:
        """A model that is told to end the session would destroy what another worker can read."""
        if isinstance(error, NewerState):
            log.warning("%s", error)
            return NewerState(
                f"This {self.noun} was saved by a newer version of the server. Try again shortly."
            )
        if isinstance(error, WrongKeys) or not (ending := self.tools("end")):
            return error
        return StateError(f"{error} Try again shortly. If it never works, call {ending}.")

    def for_no_room(self, error: NoRoom, is_signed_in: bool, *, has_ids: bool) -> LimitExceeded:
        """Without `has_ids` a caller has one session, and can end no other."""
        noun, plural = self.noun, self.plural
        if error.unit == "bytes":
            own = f"Your {plural} may hold {error.limit:,} bytes together, and this does not fit."
            common = f"This server's storage for {plural} is full."
        else:
            own = f"You may have {error.limit:,} {noun if error.limit == 1 else plural} at most."
            common = f"This server has no room for another {noun}."
        remedy = "Tell the user."
        if has_ids and (ending := self.tools("end")):
            remedy = f"To make room, ask the user which {noun} can go, and call {ending}."
            if (is_signed_in or error.is_own) and (listing := self.tools("list")):
                remedy += f" To see them, call {listing}."
        if not error.is_own:
            remedy += " There may be room later."
        return LimitExceeded(f"{own if error.is_own else common} Nothing was changed. {remedy}")
