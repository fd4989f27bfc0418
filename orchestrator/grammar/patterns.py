"""A schema's `pattern` as lexemes. llguidance's regexes cannot look around, but can be negated."""

import re
from collections.abc import Iterator

from orchestrator.grammar.builder import ANY

# An escape, a character class, the opening of a group that looks around, or any one character.
_TOKEN = re.compile(r"\\k<\w+>|\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_BACKREFERENCE = re.compile(r"\\[1-9]|\\k<\w+>")
_ANY_CHARACTER = r"[\s\S]"
_REPLACED = {r"\b": "", r"\B": "", "[^]": _ANY_CHARACTER, r"\Z": "$", r"\z": "$", r"\A": "^"}

Lookahead = tuple[bool, str]  # whether the whole string must match the pattern or must not


def without_lookarounds(pattern: str) -> tuple[str, list[Lookahead]]:
    """A pattern that matches at least as much, and the lookaheads that stood at its start."""
    kept: list[str] = []
    lookaheads = []
    skipped: list[str] = []
    outer = 0
    tokens = list(_tokens(pattern))
    has_choices = ("|", 0) in tokens
    for token, depth in tokens:
        if skipped and (token, depth) == (")", outer):
            opening, *inner = skipped
            if kept == ["^"] and opening in ("(?=", "(?!") and not has_choices:
                choices = ("".join(each).removeprefix("^") for each in _choices("".join(inner)))
                lookaheads.append((opening == "(?=", "|".join(f"^{each}" for each in choices)))
            skipped = []
        elif skipped or (token.startswith("(?") and len(token) > 2):
            outer = outer if skipped else depth
            skipped.append(token)
        elif _BACKREFERENCE.fullmatch(token):
            kept.append(f"(?:{_ANY_CHARACTER}*)")
        else:
            kept.append(_REPLACED.get(token, token))
    return "".join(kept), lookaheads


def searched(pattern: str) -> str:
    """A schema's pattern may match anywhere; a lexeme's must match the whole."""
    return f"({' | '.join(_searched(choice) for choice in _choices(pattern))})"


def _searched(tokens: list[str]) -> str:
    at_start, at_end = tokens[:1] == ["^"], tokens[-1:] == ["$"]
    core = "".join(tokens[at_start : len(tokens) - at_end])
    core = core.replace(r"\/", "/").replace("/", r"\x2f").replace("\n", r"\n")
    return f"{'' if at_start else ANY} /(?:{core})/ {'' if at_end else ANY}"


def _choices(pattern: str) -> list[list[str]]:
    choices: list[list[str]] = [[]]
    for token, depth in _tokens(pattern):
        if (token, depth) == ("|", 0):
            choices.append([])
        else:
            choices[-1].append(token)
    return choices


def _tokens(pattern: str) -> Iterator[tuple[str, int]]:
    """Each with the number of groups around it."""
    depth = 0
    for token in _TOKEN.findall(pattern):
        depth -= token == ")"
        yield token, depth
        depth += token.startswith("(")
