"""From a caller and the `<noun>_id` argument to one session, and what to tell the model when there is none."""

from collections import Counter
from collections.abc import Callable, Iterable
from string import whitespace
from typing import NamedTuple

from .. import _arguments
from .._errors import FATES, InvalidSessionId, Reason, SessionNotFound
from .._store._core import Core
from .._store._drivers import Driver
from .._store._ids import HANDLE, MAX_LENGTH, checked_id
from .._system._files import digest
from ..backends._interface import NO_OWNER, Key
from ._caller import Caller
from ._makers import Makers
from ._seats import Seats
from ._sources import Source, by_handle, by_name, by_project, by_user

Identifier = Callable[[Caller], str | None]

_NOT_GIVEN = ("", "null", "none", "undefined")
_WRAPPING = whitespace + "\"'`\u2018\u2019\u201c\u201d\u00a0"


class Target(NamedTuple):
    key: Key
    create: bool  # False for a handle.


def _fitted(prefix: str, text: str) -> str:
    return (
        f"{prefix}:{text}" if len(prefix) + len(text) < MAX_LENGTH else f"{prefix}#{digest(text)}"
    )


def _answer(argument: str, value: object) -> str | None:
    return None if value is None else _arguments.text(f"The result of {argument}", value) or None


def _as_sources(identify: Iterable[Identifier]) -> list[Source]:
    if not isinstance(identify, Iterable) or isinstance(identify, str):
        raise TypeError("identify must be a list of sources, such as (by_handle,).")
    sources: list[Source] = []
    names: Counter[str] = Counter()

    def wrap(function: Identifier) -> Source:
        _arguments.function("Each of identify", function)
        name = getattr(function, "__name__", type(function).__name__)
        names[name] += 1  # Two lambdas that give the same text still mean two sessions.
        return Source(f"{name}.{names[name]}", lambda caller, _: _answer(name, function(caller)))

    sources += (each if isinstance(each, Source) else wrap(each) for each in identify)
    if not sources or (by_handle in sources and by_name in sources):
        raise ValueError(
            "identify needs at least one source, and cannot have both by_handle and by_name."
        )
    return sources


class Resolver:
    def __init__(
        self, core: Core, noun: str, identify: Iterable[Identifier], owner: Identifier
    ) -> None:
        if not (
            _arguments.text("noun", noun).isascii() and noun.isidentifier() and noun[0].isalpha()
        ):
            raise ValueError(
                f"noun must be a word such as 'cart', not {noun!r}: it becomes part of tool names."
            )
        _arguments.function("owner", owner)
        self.noun, self._owner, self._sources = noun, owner, _as_sources(identify)
        self.has_handles, self.has_names = by_handle in self._sources, by_name in self._sources
        self.argument = f"{noun}_id" if self.has_handles or self.has_names else None
        self.description = (
            f"The {noun}_id that you were given when the {noun} was created. Leave it out if you have none."
            if self.has_handles
            else f"A name of your choice for the {noun}. Leave it out to use the default one."
        )
        self.creators: dict[str, None] = {}  # The tools that hand out handles.
        self.makers = core.companion(Makers)
        self._seats = core.companion(Seats)

    def owner_of(self, caller: Caller) -> str:
        owner = _answer("owner", self._owner(caller)) or NO_OWNER
        return owner if len(owner) <= MAX_LENGTH else f"#{digest(owner)}"

    async def resolve(self, io: Driver, caller: Caller, given: object) -> Target:
        owner, argument = self.owner_of(caller), None if given is None else self._understood(given)
        if (target := await self.find(io, caller, owner, argument)) is None:
            raise InvalidSessionId(f"This call belongs to no {self.noun}. {self._how_to_start()}")
        if target.create and await self.makers.forgot(io, target.key):
            raise InvalidSessionId(
                f"Pass the {self.argument} that you were given. Lost it? {self._how_to_start()}"
            )
        return target

    async def find(
        self, io: Driver, caller: Caller, owner: str, argument: str | None = None
    ) -> Target | None:
        for source in self._sources:
            text = source.pick(caller, owner or None)
            if source is by_handle and argument:
                return Target((owner, argument), create=False)
            if source is by_name and (text or argument):
                if text is None:
                    raise InvalidSessionId(
                        f"Only a signed-in caller can name a {self.noun}. Sign in, or omit {self.argument}."
                    )
                return Target((owner, argument or text), create=True)
            if text:
                found = (
                    await self._seats.session_id(io, owner)
                    if source is by_project
                    else _fitted(f"@{source.name}", text)
                )
                return Target((owner, found), create=True)
        return None

    def _understood(self, given: object) -> str | None:
        """Return the handle or the name in an argument, or None if it counts as not given."""
        name = f"{self.noun}_id"
        bare = (
            (given if isinstance(given, str) else checked_id(given, name)).strip(_WRAPPING).lower()
        )
        if bare in _NOT_GIVEN:
            return None
        if self.has_handles and HANDLE.fullmatch(bare):
            return bare
        if self.has_handles:
            raise InvalidSessionId(
                f"This {name} is not a handle, which is ses_ and 32 more characters. It may be cut off or made up. "
                f"Pass the whole {name} that you were given. Have none? {self._how_to_start()}"
            )
        if not self.has_names:
            raise InvalidSessionId(f"This server takes no {name}. Leave it out.")
        if bare.startswith("@"):
            raise InvalidSessionId(f"A {name} cannot start with @. Choose another name.")
        return checked_id(given, name)

    def _how_to_start(self) -> str:
        if not self.has_handles:
            if self.has_names or by_user in self._sources:
                return "Sign in, and call again."
            known = ", ".join(each.name for each in self._sources)
            return f"Connect with a client that this server can identify ({known})."
        tools = " or ".join(self.creators or [f"create_{self.noun}"])
        return f"Call {tools}, and pass the {self.argument} that it returns with every call."

    def missing(self, target: Target, reason: Reason) -> SessionNotFound:
        advice = "Call again to start a new one." if target.create else self._how_to_start()
        return SessionNotFound(f"This {self.noun} {FATES[reason]}. {advice}", reason)
