"""Reads a tool's parameters, and builds the function that the framework should see instead."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from inspect import Parameter
from types import FrameType, MethodType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from .._store._session import REVERSED_DECORATORS, Session

ADDED_CONTEXT = "sessionkit_context"


def id_schema(description: str) -> dict[str, str]:
    """`null` is accepted too, but some clients refuse a schema with more than one type."""
    return {"type": "string", "description": description}


def _id_hint(description: str) -> Any:
    try:
        from pydantic import Field, SkipValidation
    except ImportError:
        return Annotated[str | None, description]

    def replace(schema: dict[str, Any]) -> None:
        schema.clear()
        schema.update(id_schema(description))

    # The resolver checks it, and takes null too. A union would slow down each of the SDK's calls.
    return Annotated[str, Field(description=description, json_schema_extra=replace), SkipValidation]


def _is_a(hint: Any, kind: type) -> bool:
    hint = getattr(hint, "__value__", hint)  # A `type` alias.
    origin = get_origin(hint)
    if origin is Annotated:
        return _is_a(get_args(hint)[0], kind)
    if origin in (Union, UnionType):
        return any(_is_a(each, kind) for each in get_args(hint))
    return isinstance(origin or hint, type) and issubclass(origin or hint, kind)


def _aliases(parameter: Parameter) -> list[str]:
    marks = parameter.default, *getattr(parameter.annotation, "__metadata__", ())
    found = (getattr(mark, "alias", None) for mark in marks)
    return [each for each in found if isinstance(each, str)]


def _own_signature(tool: Callable[..., Any]) -> inspect.Signature:
    if isinstance(tool, partial):  # With a `__wrapped__`, inspect would ignore what it binds.
        tool = partial(tool.func, *tool.args, **tool.keywords)
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(tool, annotation_format=Format.FORWARDREF)
    return inspect.signature(tool)


class ToolSignature:
    """A tool's parameters, with their annotations resolved.

    Attributes:
        session: The name of its `Session` parameter, if it has one.
        context: The name of its parameter for the framework's context, or of the one to add.
        state_types: What its `Session[...]` says that the state is.
        names: Its other parameters, in order.
        aliases: The names of parameters that have an alias, under which the SDK passes them.
    """

    def __init__(
        self, tool: Callable[..., Any], context_type: type, frame: FrameType | None = None
    ) -> None:
        if not callable(tool):
            raise TypeError(
                f"@sessions.inject takes a function, not {type(tool).__name__}. "
                + REVERSED_DECORATORS
            )
        self.tool = tool
        self._context_type = context_type
        is_nameless_partial = isinstance(tool, partial) and not hasattr(tool, "__name__")
        self._named = tool.func if is_nameless_partial else tool  # type: ignore[attr-defined]
        self.name: str = getattr(self._named, "__name__", type(tool).__name__)
        body = inspect.unwrap(self._named)
        body = body if inspect.isroutine(body) else body.__call__
        own = _own_signature(tool)
        self._check(body, own)

        # String annotations may name classes of the function in which the tool is defined.
        is_home = frame is not None and getattr(body, "__code__", None) in frame.f_code.co_consts
        names = (
            getattr(body, "__globals__", {}),
            dict(frame.f_locals) if frame and is_home else {},
        )
        self._returns = self._resolved("its result", own.return_annotation, *names)
        parameters = [
            each.replace(annotation=self._resolved(each.name, each.annotation, *names))
            for each in own.parameters.values()
        ]

        sessions = [each for each in parameters if _is_a(each.annotation, Session)]
        if len(sessions) > 1:
            listed = ", ".join(each.name for each in sessions)
            raise TypeError(f"{self.name} has several Session parameters ({listed}). Keep one.")
        self.session = sessions[0].name if sessions else None
        self.state_types = get_args(sessions[0].annotation) if sessions else ()
        contexts = [each.name for each in parameters if _is_a(each.annotation, context_type)]
        self.context = contexts[0] if contexts else ADDED_CONTEXT
        self._parameters = [each for each in parameters if each.name != self.session]
        self.names = [each.name for each in self._parameters]
        self.is_method = inspect.isfunction(tool) and self.names[:1] == ["self"]
        self.aliases = {alias: each.name for each in parameters for alias in _aliases(each)}

    def by_name(self, args: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        if not arguments.keys().isdisjoint(self.aliases.keys() - self.names):
            arguments = {self.aliases.get(name, name): each for name, each in arguments.items()}
        return arguments | dict(zip(self.names, args, strict=False))

    def apply_to(self, wrapper: Callable[..., Any], argument: str | None, description: str) -> None:
        """Make `wrapper` look like the tool, without the session and with a context and the id."""
        added = []
        if self.context == ADDED_CONTEXT:
            hint: Any = self._context_type
            added.append(Parameter(ADDED_CONTEXT, Parameter.KEYWORD_ONLY, annotation=hint))
        if argument:
            hint = _id_hint(description)
            added.append(Parameter(argument, Parameter.KEYWORD_ONLY, default=None, annotation=hint))
        for each in added:
            if each.name in (self.session, *self.names):
                raise TypeError(
                    f"{self.name} has a parameter {each.name}, which @sessions.inject adds itself. "
                    "Remove it and read session.id, or rename it."
                )
        parameters = sorted(self._parameters + added, key=lambda each: each.kind)
        signature = inspect.Signature(parameters, return_annotation=self._returns)
        hints = {each.name: each.annotation for each in parameters} | {"return": self._returns}
        hints = {name: hint for name, hint in hints.items() if hint is not Parameter.empty}
        update_wrapper(wrapper, self._named).__name__ = self.name
        # Frameworks read both annotations and signature, and some follow `__wrapped__` past them.
        if sys.version_info >= (3, 14):
            wrapper.__annotate__ = lambda _: dict(hints)  # This is what `functools.wraps` copies.
        else:
            wrapper.__annotations__ = hints
        del vars(wrapper)["__wrapped__"]
        vars(wrapper).update(__signature__=signature, plain=self.tool)

    def _check(self, body: Callable[..., Any], own: inspect.Signature) -> None:
        if hasattr(self.tool, "__fastmcp__"):
            raise TypeError(f"{self.name} is registered already. {REVERSED_DECORATORS}")
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(
                f"{self.name} is a generator, which would run after its session closed. "
                "Return a list."
            )
        for each in own.parameters.values():
            if each.kind is Parameter.POSITIONAL_ONLY:
                raise TypeError(
                    f"{self.name} has positional-only parameters, and tools are called by name. "
                    "Remove the /."
                )
            if each.name == "session" and each.annotation is Parameter.empty:
                raise TypeError(
                    f"{self.name} must annotate its parameter as `session: Session`, "
                    "or the model is asked for it."
                )

    def _resolved(
        self, name: str, hint: Any, global_names: dict[str, Any], local_names: dict[str, Any]
    ) -> Any:
        holder = SimpleNamespace(__annotations__={name: hint})
        try:
            return get_type_hints(holder, global_names, local_names, include_extras=True)[name]
        except NameError as error:
            # The state class is not needed here. It may come later, or be for type checkers only.
            text = str(getattr(hint, "__forward_arg__", hint))
            if _is_a(hint, Session) or re.match(r"['\"]?(sessionkit\.)?Session\b", text):
                return Session
            raise TypeError(
                f"{self.name}: the annotation of {name} cannot be resolved ({error}). Import it."
            ) from None


class InjectedMethod:
    """An injected function in a class body. On an instance, its `plain` is bound too."""

    __slots__ = ("__dict__", "_function")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__dict__ = vars(function)  # What decorators above note here must reach the function.
        self._function = function

    def __getattribute__(self, name: str) -> Any:
        if name in ("_function", "__get__"):
            return object.__getattribute__(self, name)
        return getattr(self._function, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        function = self._function
        if instance is None:
            return function

        @wraps(function)
        async def method(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        def plain(*args: Any, **kwargs: Any) -> Any:
            is_passed = args and args[0] is instance  # As one does with an unbound function.
            return vars(function)["plain"](instance, *args[1 if is_passed else 0 :], **kwargs)

        del vars(method)["__wrapped__"]
        vars(method)["plain"] = plain
        return MethodType(method, instance)
