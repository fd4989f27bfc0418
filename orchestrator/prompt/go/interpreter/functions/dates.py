"""sprig's dates. A Go layout is an example: how it would write 15:04:05 on 2 January 2006."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction
from orchestrator.prompt.go.interpreter.values import Value

# Spelled out because strftime follows the locale and Go does not.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _offset(time: datetime) -> str:
    digits = f"{time:%z}"
    return f"{digits[:3]}:{digits[3:5]}"


_ELEMENTS: dict[str, Callable[[datetime], object]] = {
    "2006": lambda t: f"{t.year:04d}",
    "06": lambda t: f"{t:%y}",
    "January": lambda t: _MONTHS[t.month - 1],
    "Jan": lambda t: _MONTHS[t.month - 1][:3],
    "01": lambda t: f"{t:%m}",
    "1": lambda t: t.month,
    "Monday": lambda t: _WEEKDAYS[t.weekday()],
    "Mon": lambda t: _WEEKDAYS[t.weekday()][:3],
    "002": lambda t: f"{t:%j}",
    "02": lambda t: f"{t:%d}",
    "_2006": lambda t: f"_{t.year:04d}",
    "_2": lambda t: f"{t.day:2d}",
    "2": lambda t: t.day,
    "15": lambda t: f"{t:%H}",
    "03": lambda t: f"{t:%I}",
    "3": lambda t: t.hour % 12 or 12,
    "04": lambda t: f"{t:%M}",
    "4": lambda t: t.minute,
    "05": lambda t: f"{t:%S}",
    "5": lambda t: t.second,
    "PM": lambda t: "AM" if t.hour < 12 else "PM",
    "pm": lambda t: "am" if t.hour < 12 else "pm",
    "MST": lambda t: t.tzname(),
    "-07:00": _offset,
    "-0700": lambda t: f"{t:%z}",
    "-07": lambda t: _offset(t)[:3],
    "Z07:00": lambda t: _offset(t) if t.utcoffset() else "Z",
    "Z0700": lambda t: f"{t:%z}" if t.utcoffset() else "Z",
}
_ELEMENT = re.compile(
    r"(?P<fraction>[.,](?:0{1,9}|9{1,9})(?![0-9]))|"
    + "|".join(
        name + ("(?![a-z])" if name in ("Jan", "Mon") else "")
        for name in sorted(_ELEMENTS, key=len, reverse=True)
    )
)
_SECONDS_IN = {"h": 3600, "ms": 1e-3, "m": 60, "s": 1}
_SPAN = r"([0-9]{1,18}(?:\.[0-9]{1,18})?)(h|ms|m|s)"


def _format(budget: RenderBudget, layout: str, time: datetime) -> str:
    def expand(match: re.Match[str]) -> str:
        budget.spend_steps()
        if not match["fraction"]:
            return str(_ELEMENTS[match[0]](time))
        fraction = f"{match[0][0]}{time:%f}000"[: len(match[0])]
        return fraction.rstrip("0").rstrip(".,") if match[0].endswith("9") else fraction

    return _ELEMENT.sub(expand, layout)


def _to_time(budget: RenderBudget, value: Value) -> datetime:
    if type(value) is int:
        return datetime.fromtimestamp(0, UTC) + timedelta(seconds=value)
    return value if isinstance(value, datetime) else budget.now


def _date(budget: RenderBudget, layout: str, value: Value, zone: str = "Local") -> str:
    if zone not in ("Local", "UTC"):
        raise ValueError(f"the zone must be UTC or Local, not {zone[:50]!r}")
    time = _to_time(budget, value)
    return _format(budget, layout, time.astimezone(UTC if zone == "UTC" else budget.now.tzinfo))


def _modify(budget: RenderBudget, duration: str, value: Value) -> datetime:
    time = _to_time(budget, value)
    budget.spend_steps(len(duration))
    if not re.fullmatch(f"[+-]?(?:{_SPAN})+", duration):
        return time
    seconds = sum(float(n) * _SECONDS_IN[unit] for n, unit in re.findall(_SPAN, duration))
    return time + timedelta(seconds=-seconds if duration.startswith("-") else seconds)


FUNCTIONS = {
    "now": TemplateFunction(lambda budget: budget.now, metered=True),
    "date": TemplateFunction(_date, str, object, metered=True),
    "dateInZone": TemplateFunction(_date, str, object, str, metered=True),
    "htmlDate": TemplateFunction(
        lambda budget, t: _date(budget, "2006-01-02", t), object, metered=True
    ),
    "dateModify": TemplateFunction(_modify, str, object, metered=True),
    "unixEpoch": TemplateFunction(
        lambda budget, t: str(int(_to_time(budget, t).timestamp())), object, metered=True
    ),
}

# The receiver is passed last.
TIME_METHODS = {
    "Format": TemplateFunction(_format, str, object, metered=True),
    "UTC": TemplateFunction(lambda t: t.astimezone(UTC), object),
    "Unix": TemplateFunction(lambda t: int(t.timestamp()), object),
    "Year": TemplateFunction(lambda t: t.year, object),
    "Month": TemplateFunction(_ELEMENTS["January"], object),
    "Day": TemplateFunction(lambda t: t.day, object),
    "Weekday": TemplateFunction(_ELEMENTS["Monday"], object),
    "Hour": TemplateFunction(lambda t: t.hour, object),
    "Minute": TemplateFunction(lambda t: t.minute, object),
}
