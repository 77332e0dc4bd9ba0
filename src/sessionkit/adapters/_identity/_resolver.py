"""From a caller and the `<noun>_id` argument to one session.

Also what to tell the model when there is none.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from string import whitespace
from typing import NamedTuple

from ... import _arguments
from ..._engine._drivers import Driver
from ..._engine._head import NO_OWNER, Key
from ..._errors import InvalidSessionId, Reason, SessionNotFound, fate
from ..._store._ids import HANDLE, MAX_LENGTH, checked_id
from ..._store._shared import Shared
from ..._system._files import digest
from ._caller import Caller
from ._connections import ConnectionWatch
from ._handles import IssuedHandles
from ._projects import ProjectSessions
from ._sources import Source, by_handle, by_name, by_project, by_user

Identifier = Callable[[Caller], str | None]

_NOT_GIVEN = ("", "null", "none", "undefined")
_WRAPPING = whitespace + "\"'`\u2018\u2019\u201c\u201d\u00a0"


class Target(NamedTuple):
    """A session, and the source that picked it."""

    key: Key
    source: Source


def is_given(argument: object) -> bool:
    """Models that have no id send many things in its place."""
    if isinstance(argument, str):
        return argument.strip(_WRAPPING).lower() not in _NOT_GIVEN
    return argument is not None


def _session_id(source: Source, text: str) -> str:
    prefix = f"@{source.name}"
    if len(prefix) + len(text) < MAX_LENGTH:
        return f"{prefix}:{text}"
    return f"{prefix}#{digest(text)}"


def _answer(argument: str, value: object) -> str | None:
    return None if value is None else _arguments.text(f"The result of {argument}", value) or None


def _as_sources(identify: Iterable[Identifier]) -> list[Source]:
    if not isinstance(identify, Iterable) or isinstance(identify, str):
        raise TypeError("identify must be a list of sources, such as (by_handle,).")
    names: Counter[str] = Counter()

    def wrap(function: Identifier) -> Source:
        _arguments.plain_function("Each of identify", function)
        name = getattr(function, "__name__", type(function).__name__)
        names[name] += 1  # Two lambdas that give the same text still mean two sessions.
        return Source(f"{name}.{names[name]}", lambda caller, _: _answer(name, function(caller)))

    sources = [each if isinstance(each, Source) else wrap(each) for each in identify]
    if not sources or (by_handle in sources and by_name in sources):
        raise ValueError(
            "identify needs at least one source, and cannot have both by_handle and by_name."
        )
    return sources


class Resolver:
    """Applies an adapter's `owner` and `identify`.

    Attributes:
        argument: The name of the id argument, or `None` if no source reads one.
        description: What the model is told about that argument.
        creators: The names of the tools that hand out handles, for advice.
    """

    def __init__(
        self, shared: Shared, noun: str, identify: Iterable[Identifier], owner: Identifier
    ) -> None:
        noun = _arguments.text("noun", noun)
        if not (noun.isascii() and noun.isidentifier() and noun[0].isalpha()):
            raise ValueError(
                f"noun must be a word such as 'cart', not {noun!r}: it becomes part of tool names."
            )
        _arguments.plain_function("owner", owner)
        self.noun = noun
        self._shared = shared
        self._owner = owner
        self._sources = _as_sources(identify)
        self.has_handles = by_handle in self._sources
        self._has_names = by_name in self._sources
        self.argument = f"{noun}_id" if self.has_handles or self._has_names else None
        self.description = (
            f"The {noun}_id that you were given when the {noun} was created. "
            "Leave it out or empty if you have none."
            if self.has_handles
            else f"A name of your choice for the {noun}. Leave it out or empty for the default one."
        )
        self.creators: list[str] = []
        self.handles = shared.companion(IssuedHandles)
        self._projects = shared.companion(ProjectSessions)
        self.connections = ConnectionWatch(noun)
        shared.on_reset.append(self.connections.forget)

    def owner_of(self, caller: Caller) -> str:
        owner = _answer("owner", self._owner(caller)) or NO_OWNER
        return owner if len(owner) <= MAX_LENGTH else f"#{digest(owner)}"

    async def resolve(self, io: Driver, caller: Caller, given: object) -> Target:
        """Return the session that a call means, or raise `InvalidSessionId`."""
        argument = self._understood(given) if is_given(given) else None
        target = await self.find(io, caller, self.owner_of(caller), argument)
        if target is None:
            raise InvalidSessionId(f"This call belongs to no {self.noun}. {self._how_to_start()}")
        if target.source is not by_handle and await self.handles.was_left_out(io, target.key):
            raise InvalidSessionId(
                f"Pass the {self.argument} that you were given. Lost it? {self._how_to_start()}"
            )
        return target

    async def find(
        self, io: Driver, caller: Caller, owner: str, argument: str | None = None
    ) -> Target | None:
        """Ask each source in turn."""
        for source in self._sources:
            text = source.pick(caller, owner or None)
            if source is by_handle and argument:
                return Target((owner, argument), source)
            if source is by_name and argument and not text:
                raise InvalidSessionId(
                    f"Only a signed-in caller can name a {self.noun}. "
                    f"Sign in, or omit {self.argument}."
                )
            if not text:
                continue
            if source is by_name:
                return Target((owner, argument or text), source)
            if source is by_project:
                return Target((owner, await self._projects.session_id(io, owner)), source)
            return Target((owner, _session_id(source, text)), source)
        return None

    def missing(self, target: Target, reason: Reason) -> SessionNotFound:
        is_handle = target.source is by_handle
        advice = self._how_to_start() if is_handle else "Call again to start a new one."
        what_happened = fate(reason, self._shared.config.max_age)
        return SessionNotFound(f"This {self.noun} {what_happened}. {advice}", reason)

    def _understood(self, given: object) -> str:
        """Return the handle or the name in an argument."""
        name = f"{self.noun}_id"
        text = given if isinstance(given, str) else checked_id(given, name)
        bare = text.strip(_WRAPPING).lower()
        if self.has_handles and HANDLE.fullmatch(bare):
            return bare
        if self.has_handles:
            raise InvalidSessionId(
                f"This {name} is not a handle, which is ses_ and 32 more characters. "
                f"It may be cut off or made up. Pass the whole {name} that you were given. "
                f"Have none? {self._how_to_start()}"
            )
        if not self._has_names:
            raise InvalidSessionId(f"This server takes no {name}. Leave it out.")
        if bare.startswith("@"):
            raise InvalidSessionId(f"A {name} cannot start with @. Choose another name.")
        return checked_id(given, name)

    def _how_to_start(self) -> str:
        if self.has_handles:
            tools = " or ".join(dict.fromkeys(self.creators)) or f"create_{self.noun}"
            return f"Call {tools}, and pass the {self.argument} that it returns with every call."
        if self._has_names or by_user in self._sources:
            return "Sign in, and call again."
        known = ", ".join(each.name for each in self._sources)
        return f"Connect with a client that this server can identify ({known})."
