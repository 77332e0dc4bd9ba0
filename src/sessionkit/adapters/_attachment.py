"""What `attach` does to a server's tools, resources and prompts, on any framework."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from attrs import evolve

from .. import _arguments
from .._errors import SessionError
from .._store._ids import HANDLE
from ._call import Mode, Setup, ToolCall
from ._identity._caller import Caller
from ._messages import ErrorMaker
from ._replay import Called, ResultFormat
from ._signature import id_schema

log = logging.getLogger("sessionkit")

ToolTest = Callable[[Any], object]
ToolChoice = str | ToolTest | Iterable[str | ToolTest]


def _chooser(name: str, choice: ToolChoice) -> Callable[[Any], bool]:
    """Turn `skip=` or `readonly=` into one function of a tool."""
    is_one = isinstance(choice, str) or not isinstance(choice, Iterable)
    patterns: list[str] = []
    tests: list[ToolTest] = []
    each: Any
    for each in [choice] if is_one else choice:  # type: ignore[union-attr]
        if isinstance(each, str):
            patterns.append(_arguments.label(f"Each name in {name}", each))
        elif callable(each):
            _arguments.plain_function(name, each)
            tests.append(each)
        else:
            raise TypeError(
                f"{name} takes tool names, patterns such as 'get_*', or a function of the tool, "
                f"not {type(each).__name__}."
            )

    def is_chosen(tool: Any) -> bool:
        is_named = any(fnmatchcase(tool.name, pattern) for pattern in patterns)
        return is_named or any(test(tool) for test in tests)

    return is_chosen if patterns or tests else lambda tool: False


class Attachment:
    """One server's `skip` and `readonly`. A framework's hooks hand each request over to it.

    A tool is the framework's own object, with a `name` and the JSON schema of its `parameters`.
    """

    def __init__(
        self, setup: Setup, skip: ToolChoice, readonly: ToolChoice, timeout: float
    ) -> None:
        self._setup = setup
        self._argument = setup.resolver.argument
        self.skips = _chooser("skip", skip)
        self._only_reads = _chooser("readonly", readonly)
        self._writing = Mode(timeout=timeout, is_attached=True, is_tool=True, may_use_thread=True)
        self._reading = evolve(self._writing, readonly=True)
        self._viewing = Mode(timeout=timeout, is_attached=True, readonly=True, is_view=True)

    def with_id(self, tool: Any) -> Any:
        """Return the tool as clients should see it."""
        if self._argument is None:
            return tool
        if clash := self._clash(tool):
            log.warning("%s", clash)
            return tool
        added = {self._argument: id_schema(self._setup.resolver.description)}
        properties = tool.parameters.get("properties", {}) | added
        return tool.model_copy(update={"parameters": tool.parameters | {"properties": properties}})

    async def call(
        self,
        tool: Any,
        caller: Caller,
        arguments: Mapping[str, Any],
        run: Callable[[dict[str, Any]], Awaitable[Any]],
        make_error: ErrorMaker,
        results: ResultFormat,
        request: object,
    ) -> Any:
        """Call `run` with the arguments but the id, inside the caller's block."""
        own = dict(arguments)
        clash = self._clash(tool)
        given = own.pop(self._argument, None) if self._argument and not clash else None
        mode = self._reading if self._only_reads(tool) else self._writing
        call = ToolCall(self._setup, mode, caller, given, make_error)
        call.refusal = clash
        if self._setup.call_id is not None:
            call.expect_repeats(Called(tool.name, own, results, request))
        return await call.run(lambda _: run(own))

    async def view(
        self,
        caller: Caller,
        text: object,
        run: Callable[[], Awaitable[Any]],
        make_error: ErrorMaker,
    ) -> Any:
        """Read a resource or a prompt. These gain no argument, but a handle in `text` counts."""
        found = HANDLE.search(str(text)) if self._setup.resolver.has_handles else None
        call = ToolCall(self._setup, self._viewing, caller, found and found[0], make_error)
        return await call.run(lambda _: run())

    def _clash(self, tool: Any) -> SessionError | None:
        """A parameter of the tool's own may mean anything, so it never picks the session."""
        if self._argument not in tool.parameters.get("properties", ()):
            return None
        return SessionError(
            f"{tool.name} gets no session, because it has a parameter {self._argument} of its own, "
            "and attach() needs that name. Remove the parameter, skip the tool, or choose another "
            "noun."
        )
