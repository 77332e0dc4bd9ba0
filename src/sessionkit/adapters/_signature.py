"""Reads a tool's parameters, and builds the signature that the framework should see instead."""

import inspect
import re
from collections.abc import Callable
from functools import partial, update_wrapper
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from .._store._session import REVERSED_DECORATORS, Session

ADDED_CONTEXT = "sessionkit_context"


def _is_a(hint: Any, kind: type) -> bool:
    hint = getattr(hint, "__value__", hint)  # A `type` alias.
    origin = get_origin(hint)
    if origin in (Union, UnionType, Annotated):
        return any(
            _is_a(each, kind) for each in get_args(hint)[: 1 if origin is Annotated else None]
        )
    return isinstance(origin or hint, type) and issubclass(origin or hint, kind)


def _described(description: str) -> Any:
    try:
        from pydantic import Field
    except ImportError:
        return Annotated[str | None, description]
    return Annotated[str | None, Field(description=description)]


class ToolSignature:
    """`session` and `context` name the tool's own parameters, where it has them."""

    def __init__(
        self, tool: Callable[..., Any], context_type: type, frame: FrameType | None = None
    ) -> None:
        if not callable(tool):
            raise TypeError(
                f"@sessions.inject takes a function, not {type(tool).__name__}. {REVERSED_DECORATORS}"
            )
        self._tool, self._context_type = tool, context_type
        self._named = (
            tool.func if isinstance(tool, partial) and not hasattr(tool, "__name__") else tool
        )
        self.name: str = getattr(self._named, "__name__", type(tool).__name__)
        if hasattr(tool, "__fastmcp__"):
            raise TypeError(f"{self.name} is registered already. {REVERSED_DECORATORS}")
        body = inspect.unwrap(self._named)
        body = body if inspect.isroutine(body) else body.__call__
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(
                f"{self.name} is a generator, which would run after its session closed. Return a list."
            )
        self._global_names = getattr(body, "__globals__", {})
        # String annotations may name classes that are local to the function in which the tool is defined.
        is_home = frame is not None and getattr(body, "__code__", None) in frame.f_code.co_consts
        self._local_names = dict(frame.f_locals) if frame and is_home else {}
        own = inspect.signature(tool)
        if any(each.kind is Parameter.POSITIONAL_ONLY for each in own.parameters.values()):
            raise TypeError(
                f"{self.name} has positional-only parameters, and tools are called by name. Remove the /."
            )
        self._returns = self._resolved("its result", own.return_annotation)
        self._parameters = [
            p.replace(annotation=self._resolved(p.name, p.annotation))
            for p in own.parameters.values()
        ]
        sessions = [each.name for each in self._parameters if _is_a(each.annotation, Session)]
        if len(sessions) > 1:
            raise TypeError(
                f"{self.name} has several Session parameters ({', '.join(sessions)}). Keep one."
            )
        self.session = next(iter(sessions), None)
        if any(
            each.name == "session" and each.annotation is Parameter.empty
            for each in self._parameters
        ):
            raise TypeError(
                f"{self.name} must annotate its parameter as `session: Session`, or the model is asked for it."
            )
        self.session_arguments = [
            kind for p in self._parameters if p.name in sessions for kind in get_args(p.annotation)
        ]
        self.context = next(
            (each.name for each in self._parameters if _is_a(each.annotation, context_type)), None
        )
        self._parameters = [each for each in self._parameters if each.name != self.session]
        self.positional = [each.name for each in self._parameters]

    def _resolved(self, name: str, hint: Any) -> Any:
        holder = SimpleNamespace(__annotations__={name: hint})
        try:
            return get_type_hints(
                holder, self._global_names, self._local_names, include_extras=True
            )[name]
        except NameError as error:
            # The state class is never needed here, so it may be imported for type checkers only.
            if isinstance(hint, str) and re.match(r"['\"]?(sessionkit\.)?Session\b", hint):
                return Session
            raise TypeError(
                f"{self.name}: the annotation of {name} cannot be resolved ({error}). Import it."
            ) from None

    def dress(self, wrapper: Callable[..., Any], argument: str | None, description: str) -> None:
        """Give `wrapper` the tool's name and parameters, without the session and with a context and the id."""
        added = (
            []
            if self.context
            else [Parameter(ADDED_CONTEXT, Parameter.KEYWORD_ONLY, annotation=self._context_type)]
        )
        if argument:
            added.append(
                Parameter(
                    argument,
                    Parameter.KEYWORD_ONLY,
                    default=None,
                    annotation=_described(description),
                )
            )
        for each in added:
            if each.name in (self.session, *self.positional):
                raise TypeError(
                    f"{self.name} has a parameter {each.name}, which @sessions.inject adds itself. "
                    "Remove it and read session.id, or rename it."
                )
        parameters = sorted(self._parameters + added, key=lambda each: each.kind)
        hints = {each.name: each.annotation for each in parameters} | {"return": self._returns}
        update_wrapper(wrapper, self._named)
        wrapper.__name__ = self.name
        # Frameworks read both of these, and some would follow `__wrapped__` past them.
        wrapper.__annotations__ = {
            name: hint for name, hint in hints.items() if hint is not Parameter.empty
        }
        del vars(wrapper)["__wrapped__"]
        vars(wrapper).update(
            __signature__=inspect.Signature(parameters, return_annotation=self._returns),
            plain=self._tool,
        )
