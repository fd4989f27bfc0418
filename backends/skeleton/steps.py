"""Long calls that can be made in steps, so that other requests run between those."""

from collections.abc import Callable, Generator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Steps = Generator[None, None, Result]


def divisible(method: Callable[Arguments, Steps[Result]]) -> Callable[Arguments, Result]:
    """For a method that yields wherever it may pause. A plain call still runs it to its end."""

    @wraps(method)
    def whole(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        steps = method(*arguments, **keywords)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            result: Result = end.value
            return result

    vars(whole)["in_steps"] = method
    return whole


def steps_of(
    method: Callable[Arguments, Result], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> Steps[Result]:
    """A call of a bound method. One that is not divisible takes a single step."""
    bound: Any = method
    if not hasattr(bound, "in_steps"):
        return method(*arguments, **keywords)
    result: Result = yield from bound.in_steps(bound.__self__, *arguments, **keywords)
    return result
