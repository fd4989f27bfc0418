"""sprig's arithmetic. It takes any value, and counts as zero what is not a number."""

import math
import operator
import re
from collections.abc import Callable
from functools import reduce

from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction
from orchestrator.prompt.go.interpreter.literals import integer_value
from orchestrator.prompt.go.interpreter.values import Value, int64


def to_int(value: Value) -> int:
    try:
        if isinstance(value, str):
            return int64(integer_value(re.sub(r"\.0+\Z", "", value)))
        return int64(int(value)) if isinstance(value, int | float) else 0
    except (ValueError, OverflowError):
        return 0


def _to_float(value: Value) -> float:
    try:
        return float(value) if isinstance(value, int | float | str) else 0.0
    except ValueError:
        return 0.0


def _quotient(dividend: int, divisor: int) -> int:
    """Rounded towards zero, where Python rounds down."""
    magnitude = abs(dividend) // abs(divisor)
    return magnitude if (dividend < 0) == (divisor < 0) else -magnitude


def _fold(combine: Callable[[int, int], int]) -> Callable[..., int]:
    return lambda *values: reduce(lambda a, b: int64(combine(a, b)), map(to_int, values))


def _atoi(text: str) -> int:
    return int64(int(text)) if re.fullmatch(r"[+-]?[0-9]{1,19}", text) else 0


FUNCTIONS = {
    "int": TemplateFunction(to_int, object),
    "int64": TemplateFunction(to_int, object),
    "float64": TemplateFunction(_to_float, object),
    "atoi": TemplateFunction(_atoi, str),
    "add1": TemplateFunction(lambda value: int64(to_int(value) + 1), object),
    "add": TemplateFunction(lambda *values: int64(sum(map(to_int, values))), rest=object),
    "sub": TemplateFunction(_fold(operator.sub), object, object),
    "mul": TemplateFunction(_fold(operator.mul), object, rest=object),
    "div": TemplateFunction(_fold(_quotient), object, object),
    "mod": TemplateFunction(_fold(lambda a, b: a - b * _quotient(a, b)), object, object),
    "max": TemplateFunction(_fold(max), object, rest=object),
    "min": TemplateFunction(_fold(min), object, rest=object),
    "floor": TemplateFunction(lambda value: float(math.floor(_to_float(value))), object),
    "ceil": TemplateFunction(lambda value: float(math.ceil(_to_float(value))), object),
}
