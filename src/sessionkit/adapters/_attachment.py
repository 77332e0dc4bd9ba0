"""What `attach` does to a server's tools, resources and prompts, on any framework."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

from .. import _arguments
from .._errors import BackendError, InvalidSessionId, SessionError
from .._store._ids import HANDLE
from ._call import Call, Mode, Setup
from ._identity._resolver import if_given
from ._messages import ErrorMaker
from ._replay import ResultFormat
from ._signature import id_schema
from ._threads import extra_thread

log = logging.getLogger("sessionkit")

_ATTRIBUTE = "sessionkit_attachments"

ToolTest = Callable[[Any], object]
ToolChoice = str | ToolTest | Iterable[str | ToolTest]


def _tests(name: str, choice: Any) -> list[ToolTest]:
    """Turn `skip=` or `readonly=` into functions of a tool."""
    if isinstance(choice, str):
        pattern = _arguments.label(f"Each name in {name}", choice)
        return [lambda tool: fnmatchcase(tool.name, pattern)]
    if isinstance(choice, Iterable):
        return [test for each in choice for test in _tests(name, each)]
    _arguments.plain_function(f"{name}, if it is no tool name or pattern,", choice)
    return [choice]


def _is_chosen(tool: Any, tests: list[ToolTest]) -> bool:
    return bool(tests) and any(test(tool) for test in tests)


def attachments_of(server: object) -> "list[Attachment]":
    """Several adapters can divide a server's tools among them, with `skip`."""
    found: list[Attachment] = vars(server).setdefault(_ATTRIBUTE, [])
    return found


def attachment_for(server: object, tool: Any) -> "Attachment | None":
    """The first that does not skip this tool."""
    for attachment in attachments_of(server):
        if not _is_chosen(tool, attachment.skip):
            return attachment
    return None


class Attachment:
    """One server's `skip` and `readonly`. A framework's hooks hand each request over to it.

    A tool is the framework's own object, with a `name` and the JSON schema of its `parameters`.

    Attributes:
        stand_ins: The framework's holder of the tools that `attach` has installed. They give way to
            the author's own of the same name.
    """

    stand_ins: Any = None

    def __init__(
        self, setup: Setup, timeout: float, skip: ToolChoice, readonly: ToolChoice
    ) -> None:
        self.setup = setup
        self.skip = _tests("skip", skip)
        self._readonly = _tests("readonly", readonly)
        self._timeout = timeout
        self._warn_once = cache(partial(log.warning, "%s"))
        self._argument = setup.resolver.argument

    def with_id(self, tool: Any) -> Any:
        """Return the tool as clients should see it."""
        if self._argument is None:
            return tool
        if clash := self._clash(tool):
            self._warn_once(str(clash))
            return tool
        added = {self._argument: id_schema(self.setup.resolver.description)}
        properties = tool.parameters.get("properties", {}) | added
        return tool.model_copy(update={"parameters": tool.parameters | {"properties": properties}})

    def take_id(self, call: Call, tool: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Hand the id argument to the call, and return the tool's own."""
        own = dict(arguments)
        if self._argument and not self._clash(tool):
            given = if_given(own.pop(self._argument, None))
            if given is not None:
                call.ids[self._argument] = given
        return own

    def mode(self, tool: Any) -> Mode:
        readonly, opens = _is_chosen(tool, self._readonly), not self._clash(tool)
        return Mode(
            self.setup, self._timeout, tool.name, readonly=readonly, opens=opens, is_optional=True
        )

    async def use(
        self,
        call: Call,
        tool: Any,
        ctx: Any,
        run: Callable[[dict[str, Any]], Awaitable[Any]],
        results: ResultFormat,
    ) -> Any:
        """Call `run` with the call's arguments but the id, inside the caller's block."""
        own = self.take_id(call, tool, call.arguments)
        block = await call.open(self.mode(tool), ctx)
        if not block.mode.opens:
            block.refusal = self._clash(tool)
        elif block.refusal:  # Whoever has no session can still use a tool that asks for none.
            has_none = block.given is None and isinstance(block.refusal, InvalidSessionId)
            block.mode.is_optional = has_none
        return await call.use(partial(run, own), results)

    async def read(
        self,
        ctx: Any,
        make_error: ErrorMaker,
        templates: Callable[[], Awaitable[Iterable[str]]],
        run: Callable[[str], Awaitable[Any]],
        uri: str,
    ) -> Any:
        """Read a resource. The id is in its URI: as `?<noun>_id=`, or a handle anywhere."""
        address, _, query = uri.partition("?")
        prefix, fields = f"{self._argument}=", query.split("&")
        named = [unquote(each.removeprefix(prefix)) for each in fields if each.startswith(prefix)]
        found = HANDLE.search(uri) if self.setup.resolver.has_handles else None
        given = named[0] if self._argument and named else found and found[0]
        if self._argument and named and not self._is_declared(address, await templates()):
            rest = "&".join(each for each in fields if not each.startswith(prefix))
            uri = f"{address}?{rest}" if rest else address
        hint = f" A resource takes it in its URI, as ?{prefix}..." if self._argument else ""
        return await self._view(ctx, given, partial(run, uri), make_error, hint)

    def _is_declared(self, address: str, templates: Iterable[str]) -> bool:
        """Whether a template for this address has the id in a query of its own."""
        return any(
            str(self._argument) in query and address.startswith(path.partition("{")[0])
            for path, _, query in (each.partition("?") for each in templates)
        )

    async def render(
        self,
        ctx: Any,
        make_error: ErrorMaker,
        arguments: Mapping[str, Any] | None,
        run: Callable[[], Awaitable[Any]],
    ) -> Any:
        """Get a prompt. It gains no argument, but a handle in its own `<noun>_id` counts."""
        text = str((arguments or {}).get(str(self._argument)))
        found = HANDLE.search(text) if self.setup.resolver.has_handles else None
        return await self._view(ctx, found and found[0], run, make_error)

    async def _view(
        self,
        ctx: Any,
        given: object,
        run: Callable[[], Awaitable[Any]],
        make_error: ErrorMaker,
        hint: str = "",
    ) -> Any:
        async def view() -> Any:
            mode = Mode(self.setup, self._timeout, readonly=True, is_view=True)
            block = await call.open(mode, ctx, given)
            if block.refusal and if_given(given) and not isinstance(block.refusal, BackendError):
                raise block.refusal
            if isinstance(block.refusal, InvalidSessionId):
                block.refusal = InvalidSessionId(f"{block.refusal}{hint}")
            with extra_thread():
                return await run()

        call = Call(make_error)
        return await call.run(view())

    def _clash(self, tool: Any) -> SessionError | None:
        """A parameter of the tool's own may mean anything, so it never picks the session."""
        if self._argument not in tool.parameters.get("properties", ()):
            return None
        return SessionError(
            f"{tool.name} gets no session, because it has a parameter {self._argument} of its own, "
            "and attach() needs that name. Remove the parameter, skip the tool, or choose another "
            "noun."
        )
