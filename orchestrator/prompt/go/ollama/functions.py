"""The functions of Ollama's templates: text/template's own and four more, with no sprig."""

from datetime import timedelta
from functools import partial

from orchestrator.prompt.go.interpreter import RenderBudget, Struct, to_json
from orchestrator.prompt.go.interpreter.functions import FunctionLibrary
from orchestrator.prompt.go.interpreter.functions.builtin import GO_FUNCTIONS
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction
from orchestrator.prompt.go.interpreter.values import Value, type_name, utf8

# Templates slice the history at each message, and copying a list is far quicker than a step.
ITEMS_COPIED_PER_STEP = 64


def _slice(budget: RenderBudget, value: Value, *bounds: int) -> Value:
    """A string is cut by bytes."""
    if not isinstance(value, str | list):
        raise ValueError(f"cannot slice {type_name(value)}")
    if len(bounds) > (2 if isinstance(value, str) else 3):
        raise ValueError(f"{len(bounds)} indexes are too many")
    items = utf8(value) if isinstance(value, str) else value
    if (in_order := [0, *bounds, len(items)]) != sorted(in_order):
        raise ValueError(f"{list(bounds)} is out of range for a length of {len(items)}")
    part = items[bounds[0] if bounds else 0 : bounds[1] if len(bounds) > 1 else None]
    if isinstance(part, bytes):
        return part.decode(errors="replace")
    budget.spend_steps(len(part) // ITEMS_COPIED_PER_STEP)
    return part


def _date(days_ago: int, budget: RenderBudget, *_: Value) -> str:
    return f"{budget.now - timedelta(days=days_ago):%Y-%m-%d}"


def _typescript_type(value: Value) -> Value:
    return value.fields.get("ToTypeScriptType", "any") if isinstance(value, Struct) else "any"


OLLAMA_FUNCTIONS = FunctionLibrary(
    {
        **GO_FUNCTIONS,
        "slice": TemplateFunction(_slice, object, rest=int, metered=True, shallow=True),
        "json": TemplateFunction(to_json, object),
        "currentDate": TemplateFunction(partial(_date, 0), rest=object, metered=True),
        "yesterdayDate": TemplateFunction(partial(_date, 1), rest=object, metered=True),
        "toTypeScriptType": TemplateFunction(_typescript_type, object),
    }
)
