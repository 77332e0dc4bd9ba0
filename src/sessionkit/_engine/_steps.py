"""Steps: the engine's logic, with no waiting in it.

A step is a generator. It yields a call of a backend's method, and is sent the result or thrown the
error. So the same step runs in a blocking caller's thread, or beside many others in one batch.
A step does a bounded amount of work, and is safe to start again after it has raised `Busy`.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeVar

from ..backends._interface import Call, Outcome

T = TypeVar("T")
Step = Generator[Call, Any, T]

TOGETHER = "run_together"


class Resent(Outcome):
    """The outcome of a `put` that was sent again, because its first reply was lost."""


class Running:
    """A step under way. It is done once it has no `call` to make."""

    __slots__ = ("call", "error", "result", "step")

    def __init__(self, step: Step[Any]) -> None:
        self.step = step
        self.call: Call | None = None
        self.result: Any = None
        self.error: BaseException | None = None

    def resume(self, answer: Any = None) -> None:
        try:
            failed = isinstance(answer, Exception)
            self.call = self.step.throw(answer) if failed else self.step.send(answer)
        except StopIteration as finished:
            self.call = None
            self.result = finished.value
        except Exception as error:
            self.call = None
            self.error = error


def calls_of(steps: Iterable[Running]) -> list[Call]:
    """The next calls of these steps, as one flat list."""
    calls: list[Call] = []
    for each in steps:
        assert each.call is not None
        name, arguments = each.call
        if name == TOGETHER:
            calls += arguments[0]
        else:
            calls.append(each.call)
    return calls


def resume_all(steps: Iterable[Running], answers: Sequence[Any]) -> None:
    """Give each step its share of the answers to `calls_of(steps)`."""
    remaining = iter(answers)
    for each in steps:
        assert each.call is not None
        name, arguments = each.call
        if name == TOGETHER:
            each.resume([next(remaining) for _ in arguments[0]])
        else:
            each.resume(next(remaining))


def together(steps: Iterable[Step[Any]]) -> Step[list[Any]]:
    """Run steps side by side, sharing their round trips. All finish before an error is raised."""
    started = [Running(step) for step in steps]
    for each in started:
        each.resume()
    while waiting := [each for each in started if each.call]:
        answers = yield TOGETHER, (calls_of(waiting),)
        resume_all(waiting, answers)
    for each in started:
        if each.error is not None:
            raise each.error
    return [each.result for each in started]


def call(name: str, *arguments: Any) -> Step[Any]:
    """One call of the backend as a step."""
    return (yield name, arguments)
