"""What `attach` does to a server's tools, resources and prompts, on any framework."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from urllib.parse import unquote

from .. import _arguments
from .._errors import BackendError, InvalidSessionId, SessionError
from .._store._ids import HANDLE
from ._call import Call, Mode, Setup
from ._identity._resolver import if_given
from ._messages import ErrorMaker
from ._signature import id_schema
from ._threads import extra_thread

ToolTest = Callable[[Any], object]
ToolChoice = str | ToolTest | Iterable[str | ToolTest]
Work = Callable[[], Awaitable[Any]]


def _tests(name: str, choice: Any) -> list[ToolTest]:
    """Turn `skip=` or `readonly=` into functions of a tool."""
    if isinstance(choice, str):
        pattern = _arguments.label(f"Each name in {name}", choice)
        return [lambda tool: fnmatchcase(tool.name, pattern)]
    if isinstance(choice, Iterable):
        return [test for each in choice for test in _tests(name, each)]
    _arguments.plain_function(f"{name}, if it is no tool name or pattern,", choice)
    return [choice]


def attachments_of(server: object) -> "list[Attachment]":
    """Several adapters can divide a server's tools among them, with `skip`."""
    found: list[Attachment] = vars(server).setdefault("sessionkit_attachments", [])
    return found


def attachment_for(server: object, tool: Any) -> "Attachment | None":
    """The first that does not skip this tool."""
    for attachment in attachments_of(server):
        if not any(test(tool) for test in attachment.skip):
            return attachment
    return None


class Attachment:
    """One server's `skip` and `readonly`. A framework's hooks hand each request over to it.

    A tool is the framework's own object, with a `name` and the JSON schema of its `parameters`.
    """

    def __init__(
        self, setup: Setup, timeout: float, skip: ToolChoice, readonly: ToolChoice
    ) -> None:
        self.setup = setup
        self.skip = _tests("skip", skip)
        self._readonly = _tests("readonly", readonly)
        self._mode = partial(Mode, setup, timeout)
        self._argument = setup.resolver.argument

    def _clash(self, tool: Any) -> SessionError | None:
        """A parameter of the tool's own may mean anything, so it never picks the session."""
        if self._argument not in tool.parameters.get("properties", ()):
            return None
        return InvalidSessionId(
            f"{tool.name} gets no session, because it has a parameter {self._argument} of its own, "
            "and attach() needs that name. Remove the parameter, skip the tool, or choose another "
            "noun."
        )

    def with_id(self, tool: Any) -> Any:
        """Return the tool as clients should see it."""
        if clash := self._clash(tool):
            self.setup.resolver.advice.warn_once(str(clash))
        if clash or self._argument is None:
            return tool
        added = {self._argument: id_schema(self.setup.resolver.description)}
        properties = tool.parameters.get("properties", {}) | added
        return tool.model_copy(update={"parameters": tool.parameters | {"properties": properties}})

    def without_id(self, call: Call, tool: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Hand the id argument to the call, and return the tool's own arguments."""
        own, name = dict(arguments), self._argument
        if name and not self._clash(tool) and (given := if_given(own.pop(name, None))) is not None:
            call.ids[name] = given
        return own

    def take_id(self, call: Call, tool: Any, arguments: Mapping[str, Any]) -> tuple[Mode, Any]:
        """The same, but return the tool's mode too."""
        own, name, clash = self.without_id(call, tool, arguments), self._argument, self._clash(tool)
        mode = self._mode(tool.name, readonly=any(test(tool) for test in self._readonly))
        if clash or name not in call.ids:  # Who has no session can use a tool that asks for none.
            mode.refusal, mode.tolerated = clash, InvalidSessionId
        return mode, own

    async def read(
        self,
        ctx: Any,
        make_error: ErrorMaker,
        templates: Work,
        read: Callable[[str], Awaitable[Any]],
        uri: str,
    ) -> Any:
        """Read a resource. The id is in its URI: as `?<noun>_id=`, or a handle anywhere."""
        given, prefix = self._handle_in(uri), f"{self._argument}="
        address, _, query = uri.partition("?")
        fields = query.split("&")
        if self._argument and (named := [each for each in fields if each.startswith(prefix)]):
            given = unquote(named[0].removeprefix(prefix))
            if not self._is_declared(address, await templates()):
                rest = "&".join(each for each in fields if each not in named)
                uri = f"{address}?{rest}" if rest else address
        hint = f" A resource takes it in its URI, as ?{prefix}..." if self._argument else ""
        return await self._view(ctx, make_error, given, partial(read, uri), hint)

    def _is_declared(self, address: str, templates: Iterable[str]) -> bool:
        """Whether a template for this address has the id in a query of its own."""
        return any(
            str(self._argument) in query and address.startswith(path.partition("{")[0])
            for path, _, query in (each.partition("?") for each in templates)
        )

    async def render(self, ctx: Any, make_error: ErrorMaker, arguments: Any, work: Work) -> Any:
        """Get a prompt. It gains no argument, but a handle in its own `<noun>_id` counts."""
        given = self._handle_in(str((arguments or {}).get(self._argument)))
        return await self._view(ctx, make_error, given, work, "")

    def _handle_in(self, text: str) -> str | None:
        found = HANDLE.search(text)
        return found[0] if found and self.setup.resolver.has_handles else None

    async def _view(
        self, ctx: Any, make_error: ErrorMaker, given: str | None, work: Work, hint: str
    ) -> Any:
        async def view() -> Any:
            block = await call.open(self._mode(readonly=True, is_view=True), ctx, given)
            if block.refusal and if_given(given) and not isinstance(block.refusal, BackendError):
                raise block.refusal
            if isinstance(block.refusal, InvalidSessionId):
                block.refusal = InvalidSessionId(f"{block.refusal}{hint}")
            with extra_thread():
                return await work()

        call = Call(make_error)
        return await call.run(view(), {})
