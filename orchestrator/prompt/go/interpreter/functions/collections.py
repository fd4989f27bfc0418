"""sprig's lists and dicts. Lists are never changed in place; `set`, `unset` and `merge` do."""

from itertools import chain, zip_longest

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.encoding import to_json
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction
from orchestrator.prompt.go.interpreter.functions.numbers import to_int
from orchestrator.prompt.go.interpreter.printing import show
from orchestrator.prompt.go.interpreter.values import Value, adopt, type_name

_Map = dict[str, Value]


def _identity(value: Value) -> tuple[str, str]:
    """Equal for values that Go finds deeply equal; Python would take 1, 1.0 and true for one."""
    return type_name(value), to_json(value)


def _slice(items: list[Value], *bounds: Value) -> list[Value] | None:
    if not items:
        return None
    start = to_int(bounds[0]) if bounds else 0
    end = to_int(bounds[1]) if len(bounds) > 1 else len(items)
    if not 0 <= start <= end <= len(items):
        raise ValueError(f"{start} to {end} is out of range for a length of {len(items)}")
    return items[start:end]


def _without(items: list[Value], *unwanted: Value) -> list[Value]:
    identities = set(map(_identity, unwanted))
    return [item for item in items if _identity(item) not in identities]


def _count(budget: RenderBudget, start: int, stop: int, step: int) -> list[int]:
    numbers = range(start, stop, step) if step else range(0)
    budget.spend_steps(len(numbers))
    return list(numbers)


def _dict(*items: Value) -> _Map:
    return {show(key): item for key, item in zip_longest(items[::2], items[1::2], fillvalue="")}


def _set(mapping: _Map, key: str, value: Value) -> _Map:
    mapping[key] = value
    return mapping


def _unset(mapping: _Map, key: str) -> _Map:
    mapping.pop(key, None)
    return mapping


def _omit(mapping: _Map, *keys: str) -> _Map:
    return {key: mapping[key] for key in mapping.keys() - set(keys)}


def _merge(target: _Map, *sources: _Map) -> _Map:
    # Copies first: a source may be part of the target, and would grow as it is read.
    for source in adopt(sources):
        _fill(target, source)
    return target


def _fill(target: _Map, source: _Map) -> None:
    for key, value in source.items():
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            _fill(target[key], value)
        elif not target.get(key):
            target[key] = value


def _dig(*arguments: Value) -> Value:
    *keys, fallback, value = arguments
    for key in keys:
        if not isinstance(value, dict) or not isinstance(key, str):
            raise ValueError(f"cannot index {type_name(value)} with {type_name(key)}")
        if key not in value:
            return fallback
        value = value[key]
    return value


_append = TemplateFunction(lambda items, item: [*items, item], list, object)

FUNCTIONS = {
    "list": TemplateFunction(lambda *items: list(items), rest=object, shallow=True),
    "first": TemplateFunction(lambda items: items[0] if items else None, list, shallow=True),
    "last": TemplateFunction(lambda items: items[-1] if items else None, list, shallow=True),
    "rest": TemplateFunction(lambda items: items[1:], list),
    "initial": TemplateFunction(lambda items: items[:-1], list),
    "slice": TemplateFunction(_slice, list, rest=object),
    "append": _append,
    "push": _append,
    "prepend": TemplateFunction(lambda items, item: [item, *items], list, object),
    "concat": TemplateFunction(lambda *lists: list(chain(*lists)), rest=list),
    "reverse": TemplateFunction(lambda items: items[::-1], list),
    "compact": TemplateFunction(lambda items: list(filter(None, items)), list),
    "uniq": TemplateFunction(
        lambda items: list({_identity(item): item for item in items}.values()), list
    ),
    "without": TemplateFunction(_without, list, rest=object),
    "has": TemplateFunction(
        lambda item, items: isinstance(items, list) and _identity(item) in map(_identity, items),
        object,
        object,
    ),
    "deepEqual": TemplateFunction(lambda a, b: _identity(a) == _identity(b), object, object),
    "deepCopy": TemplateFunction(adopt, object),
    "until": TemplateFunction(
        lambda budget, n: _count(budget, 0, n, -1 if n < 0 else 1), int, metered=True
    ),
    "untilStep": TemplateFunction(_count, int, int, int, metered=True),
    "dict": TemplateFunction(_dict, rest=object),
    "get": TemplateFunction(lambda mapping, key: mapping.get(key, ""), dict, str, shallow=True),
    "set": TemplateFunction(_set, dict, str, object, shallow=True),
    "unset": TemplateFunction(_unset, dict, str, shallow=True),
    "hasKey": TemplateFunction(lambda mapping, key: key in mapping, dict, str, shallow=True),
    # Go gives these two in a random order.
    "keys": TemplateFunction(
        lambda *maps: [key for each in maps for key in sorted(each)], rest=dict
    ),
    "values": TemplateFunction(lambda mapping: [mapping[key] for key in sorted(mapping)], dict),
    "pluck": TemplateFunction(
        lambda key, *maps: [m[key] for m in maps if key in m], str, rest=dict
    ),
    "pick": TemplateFunction(
        lambda m, *keys: {key: m[key] for key in keys if key in m}, dict, rest=str
    ),
    "omit": TemplateFunction(_omit, dict, rest=str),
    "merge": TemplateFunction(_merge, dict, rest=dict),
    "dig": TemplateFunction(_dig, object, object, object, rest=object, shallow=True),
}
