"""From a caller and the `<noun>_id` argument to one session, or to the reason for none."""

from collections import Counter
from collections.abc import Iterable
from string import whitespace
from typing import NamedTuple

from ..._errors import InvalidSessionId, Reason, SessionNotFound, fate
from ..._store._for_adapters import NO_OWNER, Driver, Key, StoreAccess
from ..._store._ids import HANDLE, MAX_LENGTH, checked_id, new_handle
from ..._system._files import digest
from .._advice import Advice
from ._caller import Caller, Identifier, checked, looks_random, token_owner
from ._handles import IssuedHandles
from ._projects import ProjectSessions
from ._sources import Source, by_handle, by_name, by_project, by_user

_NOT_GIVEN = ("", "null", "none", "undefined")
_WRAPPING = whitespace + "\"'`\u2018\u2019\u201c\u201d\u00a0"


class Target(NamedTuple):
    """A session, and the source that picked it."""

    key: Key
    source: Source


def if_given(argument: object) -> object:
    """The argument or `None`. Models that have no id send many things in its place."""
    is_blank = isinstance(argument, str) and argument.strip(_WRAPPING).lower() in _NOT_GIVEN
    return None if is_blank else argument


def _session_id(source: Source, text: str) -> str:
    prefix = f"@{source.name}"
    if len(prefix) + len(text) < MAX_LENGTH:
        return f"{prefix}:{text}"
    return f"{prefix}#{digest(text)}"


def _as_sources(identify: Iterable[Identifier]) -> list[Source]:
    if not isinstance(identify, Iterable) or isinstance(identify, str):
        raise TypeError("identify must be a list of sources, such as (by_handle,).")
    names: Counter[str] = Counter()

    def wrap(function: Identifier) -> Source:
        name = getattr(function, "__name__", type(function).__name__)
        names[name] += 1  # Two lambdas that give the same text still mean two sessions.
        pick = checked(f"{name} in identify", function)
        return Source(f"{name}.{names[name]}", lambda caller, _: pick(caller))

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
    """

    def __init__(
        self, store: StoreAccess, identify: Iterable[Identifier], owner: Identifier, advice: Advice
    ) -> None:
        self.noun = noun = advice.noun
        self.advice = advice
        self._store = store
        self._owner = owner if owner is token_owner else checked("owner", owner)
        self._sources = _as_sources(identify)
        self.has_handles = by_handle in self._sources
        self._handles_come_first = self._sources[0] is by_handle
        self._has_names = by_name in self._sources
        self.argument = f"{noun}_id" if self.has_handles or self._has_names else None
        self.description = f"The {noun}_id that you were given."
        if self._has_names:
            self.description = f"A name of your choice for the {noun}, or empty for the default."
        elif len(self._sources) > 1:
            self.description += " Leave it out or empty if you have none."
        self._issued = store.companion(IssuedHandles)
        self._projects = store.companion(ProjectSessions)
        store.on_reset += advice.connections.clear, advice.warn_once.cache_clear

    def owner_of(self, caller: Caller) -> str:
        owner = self._owner(caller) or NO_OWNER
        return owner if len(owner) <= MAX_LENGTH else f"#{digest(owner)}"

    async def resolve(self, io: Driver, caller: Caller, given: object) -> Target:
        """Return the session that a call means, or raise `InvalidSessionId`."""
        owner = self.owner_of(caller)
        if self._handles_come_first and type(given) is str and HANDLE.fullmatch(given):
            return Target((owner, given), by_handle)  # Most calls have nothing to forgive.
        argument = None if if_given(given) is None else self._understood(given, owner)
        target = await self._find(io, caller, owner, argument)
        if target is None:
            raise InvalidSessionId(f"This call belongs to no {self.noun}. {self._remedy(owner)}")
        issued = self._issued
        if target.key in issued.callers and await io.call(issued.has_left_one_out, target.key):
            raise InvalidSessionId(
                f"Pass the {self.argument} that you were given. Lost it? {self._remedy(owner)}"
            )
        return target

    async def new_target(self, io: Driver, caller: Caller) -> Target:
        """Return a new handle, which this caller is from now on expected to pass."""
        key = self.owner_of(caller), new_handle()
        if without_handle := await self._find(io, caller, key[0], None):
            self._issued.add(without_handle.key, key)
        return Target(key, by_handle)

    async def _find(
        self, io: Driver, caller: Caller, owner: str, argument: str | None
    ) -> Target | None:
        """Ask each source in turn."""
        for source in self._sources:
            if source is by_handle and argument:
                return Target((owner, argument), source)
            text = source.pick(caller, owner or None)
            if source is by_name and argument and not (text or looks_random(argument)):
                raise InvalidSessionId(f"Others could guess this name. {self._remedy(owner)}")
            if source is by_name and (name := argument or text):
                return Target((owner, name), source)
            if source is by_project and text:
                taken = self._projects.taken.get(owner) or await io.call(self._projects.take, owner)
                return Target((owner, taken), source)
            if text:
                return Target((owner, _session_id(source, text)), source)
        return None

    def missing(self, target: Target, reason: Reason) -> SessionNotFound:
        is_handle = target.source is by_handle
        remedy = self._remedy(target.key[0]) if is_handle else "Call again to start a new one."
        what_happened = fate(reason, self._store.config.max_age)
        return SessionNotFound(f"This {self.noun} {what_happened}. {remedy}", reason)

    def _understood(self, given: object, owner: str) -> str:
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
                f"Have none? {self._remedy(owner)}"
            )
        if not self._has_names:
            raise InvalidSessionId(f"This server takes no {name}. Leave it out.")
        if bare.startswith("@"):
            raise InvalidSessionId(f"A {name} cannot start with @. Choose another name.")
        return checked_id(given, name)

    def _remedy(self, owner: str) -> str:
        if self.has_handles:
            return self.advice.how_to_get_a_handle(owner)
        if self._has_names:
            return f"Sign in, or pass a random UUID as the {self.argument} of every call."
        if by_user in self._sources:
            return "Sign in, and call again."
        known = ", ".join(each.name for each in self._sources)
        return f"Connect with a client that this server can identify ({known})."
