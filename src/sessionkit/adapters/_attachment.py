"""What `attach` does to a server's tools, resources and prompts, on any framework."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

from .. import _arguments
from .._errors import InvalidSessionId, SessionError
from .._store._for_adapters import HANDLE
from ._call import Call, Mode
from ._identity._caller import Caller
from ._messages import ErrorMaker
from ._replay import ResultFormat
from ._signature import id_schema
from ._threads import extra_thread

log = logging.getLogger("sessionkit")

_ATTRIBUTE = "sessionkit_attachments"

ToolTest = Callable[[Any], object]
ToolChoice = str | ToolTest | Iterable[str | ToolTest]


def _chooser(name: str, choice: ToolChoice) -> Callable[[Any], bool]:
    """Turn `skip=` or `readonly=` into one function of a tool."""

    def as_test(each: Any) -> ToolTest:
        if isinstance(each, str):
            pattern = _arguments.label(f"Each name in {name}", each)
            return lambda tool: fnmatchcase(tool.name, pattern)
        _arguments.plain_function(f"{name}, if it is no tool name or pattern,", each)
        return each  # type: ignore[no-any-return]

    is_one = isinstance(choice, str) or not isinstance(choice, Iterable)
    tests = [as_test(each) for each in ([choice] if is_one else choice)]  # type: ignore[union-attr]
    return lambda tool: any(test(tool) for test in tests)


def attachments_of(server: object) -> "list[Attachment]":
    """Several adapters can divide a server's tools among them, with `skip`."""
    found: list[Attachment] = vars(server).setdefault(_ATTRIBUTE, [])
    return found


def attachment_for(server: object, tool: Any) -> "Attachment | None":
    """The first that does not skip this tool."""
    for attachment in attachments_of(server):
        if not attachment.skips(tool):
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
        self, mode: Mode, caller_of: Callable[[Any], Caller], skip: ToolChoice, readonly: ToolChoice
    ) -> None:
        self.setup = mode.setup
        self._timeout = mode.timeout
        self._caller_of = caller_of
        self._warn_once = cache(partial(log.warning, "%s"))
        self._argument = self.setup.resolver.argument
        self.skips = _chooser("skip", skip)
        self._only_reads = _chooser("readonly", readonly)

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

    def split(self, tool: Any, arguments: Mapping[str, Any]) -> tuple[object, dict[str, Any]]:
        """The id argument, and the tool's own."""
        own = dict(arguments)
        has_id = self._argument in own and not self._clash(tool)
        return own.pop(self._argument) if self._argument and has_id else None, own

    async def open_early(self, call: Call, tool: Any, ctx: Any) -> None:
        await call.open_early(self._mode(tool), self._caller_of(ctx), call.given)

    def _mode(self, tool: Any, *, uses_threads: bool = False) -> Mode:
        return Mode(
            setup=self.setup,
            timeout=self._timeout,
            tool=tool.name,
            readonly=self._only_reads(tool),
            opens=not self._clash(tool),
            is_attached=True,
            uses_threads=uses_threads,
        )

    async def use(
        self,
        call: Call,
        tool: Any,
        ctx: Any,
        run: Callable[[dict[str, Any]], Awaitable[Any]],
        results: ResultFormat,
        uses_threads: bool,
    ) -> Any:
        """Call `run` with the call's arguments but the id, inside the caller's block."""
        given, own = self.split(tool, call.arguments)

        async def run_tool(call: Call) -> Any:
            call.refusal = call.refusal or self._clash(tool)
            return await run(own)

        mode, caller = self._mode(tool, uses_threads=uses_threads), self._caller_of(ctx)
        given = call.given if given is None else given
        return await call.use(mode, caller, given, run_tool, results)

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
        async def view(call: Call) -> Any:
            mode = Mode(setup=self.setup, timeout=self._timeout, readonly=True, is_view=True)
            await call.open(mode, self._caller_of(ctx), given)
            if isinstance(call.refusal, InvalidSessionId):
                call.refusal = InvalidSessionId(f"{call.refusal}{hint}")
            with extra_thread():
                return await run()

        return await Call(make_error).run(view)

    def _clash(self, tool: Any) -> SessionError | None:
        """A parameter of the tool's own may mean anything, so it never picks the session."""
        if self._argument not in tool.parameters.get("properties", ()):
            return None
        return SessionError(
            f"{tool.name} gets no session, because it has a parameter {self._argument} of its own, "
            "and attach() needs that name. Remove the parameter, skip the tool, or choose another "
            "noun."
        )
