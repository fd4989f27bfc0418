"""Every function that a template can call. None reads a file, the environment or the network."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.prompt.go.interpreter.functions import (
    builtin,
    collections,
    dates,
    numbers,
    patterns,
    strings,
)
from orchestrator.prompt.go.interpreter.functions.dates import TIME_METHODS
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction

__all__ = ["FUNCTIONS", "SHORT_CIRCUITS", "SPRIG", "TIME_METHODS", "FunctionLibrary"]

FUNCTIONS = {
    **builtin.FUNCTIONS,
    **collections.FUNCTIONS,
    **dates.FUNCTIONS,
    **numbers.FUNCTIONS,
    **patterns.FUNCTIONS,
    **strings.FUNCTIONS,
}


@dataclass(frozen=True, eq=False)
class FunctionLibrary:
    """The functions that one program gives its templates."""

    functions: Mapping[str, TemplateFunction]


SPRIG = FunctionLibrary(FUNCTIONS)

# The evaluator runs these itself, and stops at the first argument of this truth.
SHORT_CIRCUITS = {"and": False, "or": True}
