"""Reads the durations, sizes and lists that flags take."""

import re
from collections.abc import Iterable

import typer

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"({_NUMBER})(ms|s|m|h)")
_SIZE = re.compile(rf"({_NUMBER}) ?([kmgt])(i?)b?", re.IGNORECASE | re.ASCII)


def parse_seconds(given: str | float) -> float:
    """A bare number is seconds."""
    text = str(given)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise typer.BadParameter(f"{text!r} is not a duration, such as 500ms, 30s or 1h30m.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def parse_positive_seconds(given: str | float) -> float:
    if seconds := parse_seconds(given):
        return seconds
    raise typer.BadParameter("It must be longer than 0.")


def parse_bytes(given: str | int) -> int:
    """The unit is required, since 8 bytes is never what was meant."""
    if (text := str(given)) == "0" or isinstance(given, int):  # a flag's default
        return int(given)
    if not (size := _SIZE.fullmatch(text)):
        raise typer.BadParameter(f"{text!r} is not a size, such as 500MB, 8GB or 8GiB.")
    number, prefix, binary = size.groups()
    return int(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1))


def listed(values: Iterable[str] | None) -> tuple[str, ...]:
    """Of a flag that may be repeated, or separated by commas."""
    items = (item.strip() for value in values or () for item in value.split(","))
    return tuple(filter(None, items))
