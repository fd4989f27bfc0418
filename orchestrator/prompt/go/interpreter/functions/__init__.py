"""Every function that a template can call. None reads a file, the environment or the network."""

from orchestrator.prompt.go.interpreter.functions import (
    builtin,
    collections,
    dates,
    numbers,
    patterns,
    strings,
)
from orchestrator.prompt.go.interpreter.functions.dates import TIME_METHODS

__all__ = ["FUNCTIONS", "SHORT_CIRCUITS", "TIME_METHODS"]

FUNCTIONS = {
    **builtin.FUNCTIONS,
    **collections.FUNCTIONS,
    **dates.FUNCTIONS,
    **numbers.FUNCTIONS,
    **patterns.FUNCTIONS,
    **strings.FUNCTIONS,
}

# The evaluator runs these itself, and stops at the first argument of this truth.
SHORT_CIRCUITS = {"and": False, "or": True}
