"""sprig's regular expressions. Go's never backtrack and ours can, so they run against a clock."""

import re
import time
from itertools import islice

import regex

from orchestrator.prompt.go.interpreter.budget import REGEX_SECONDS, RenderBudget
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction

_MAX_UNROLLED_CHARS = 20_000
_SYNTAX = re.compile(r"\\. | \[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\] | \$", re.DOTALL | re.VERBOSE)
# Searched for without regard to classes, so that no spelling hides one.
_FOREIGN_GROUP = re.compile(r"\(\?(?!P?<\w|[ims-]*[:)])")
_REPEAT = re.compile(r"(\))?(?:\+|\{([0-9]+))")
_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})", re.ASCII)


def _compile(pattern: str) -> regex.Pattern[str]:
    _check_size(pattern)
    if _FOREIGN_GROUP.search(re.sub(r"(?s)\\.", "_", pattern)):
        raise ValueError("the only (? groups are (?:, (?P<name> and the flags i, m and s")
    ends = {r"\z": r"\Z"}
    if not re.search(r"\(\?[is]*m", pattern):
        ends["$"] = r"\Z"  # Python's $ also matches before a last newline
    pattern = _SYNTAX.sub(lambda match: ends.get(match[0], match[0]), pattern)
    # Go's \w, \d and \s are ASCII, but that flag would also narrow \p{...}.
    return regex.compile(pattern, 0 if "\\p" in pattern.lower() else regex.ASCII)


def _check_size(pattern: str) -> None:
    """Compiling unrolls repeats, and has no time-out."""
    size, longest_run = len(pattern), 1
    for after_group, digits in _REPEAT.findall(pattern[:1000]):
        if after_group:
            size *= int(digits or 1) + 1
        else:
            longest_run = max(longest_run, int(digits or 1))
    if len(pattern) > 1000 or size * longest_run > _MAX_UNROLLED_CHARS:
        raise ValueError(
            f"the pattern passes the limit of 1,000 characters, "
            f"or of {_MAX_UNROLLED_CHARS:,} with its repeats written out"
        )


def _find(budget: RenderBudget, pattern: str, text: str, limit: int = -1) -> list[regex.Match[str]]:
    started = time.thread_time()
    found: list[regex.Match[str]] = []
    try:
        if budget.regex_seconds_left <= 0:
            raise TimeoutError
        matches = _compile(pattern).finditer(text, timeout=budget.regex_seconds_left)
        for match in islice(matches, None if limit < 0 else limit):
            budget.spend_steps()
            if not found or match.end() != found[-1].end():  # Go skips an empty one there
                found.append(match)
    except TimeoutError:
        raise ValueError(f"patterns passed their time limit of {REGEX_SECONDS:g} s") from None
    except (regex.error, RecursionError) as error:
        raise ValueError(f"bad pattern: {error}") from None
    finally:
        budget.regex_seconds_left -= time.thread_time() - started
    return found


def _texts(budget: RenderBudget, pattern: str, text: str, limit: int = 1) -> list[str]:
    return [match[0] for match in _find(budget, pattern, text, limit)]


def _between(text: str, matches: list[regex.Match[str]]) -> list[str]:
    starts = [0, *(match.end() for match in matches)]
    ends = [*(match.start() for match in matches), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _expand(budget: RenderBudget, replacement: str, match: regex.Match[str]) -> str:
    def group(reference: re.Match[str]) -> str:
        budget.spend_steps()
        if not (name := reference[1] or reference[2]):
            return "$"
        try:
            text = match[int(name) if name.isdigit() else name] or ""
        except IndexError:
            return ""
        budget.spend_chars(len(text))
        return text

    budget.spend_chars(len(replacement))
    return _REFERENCE.sub(group, replacement)


def _replace(budget: RenderBudget, pattern: str, text: str, replacement: str) -> str:
    matches = _find(budget, pattern, text)
    head, *tails = _between(text, matches)
    pairs = zip(matches, tails, strict=True)
    return head + "".join(_expand(budget, replacement, match) + tail for match, tail in pairs)


def _replace_literally(budget: RenderBudget, pattern: str, text: str, replacement: str) -> str:
    return _replace(budget, pattern, text, replacement.replace("$", "$$"))


def _split(budget: RenderBudget, pattern: str, text: str, limit: int) -> list[str]:
    cuts = [m for m in _find(budget, pattern, text) if m.end() > 0 and m.start() < len(text)]
    return _between(text, cuts if limit < 0 else cuts[: limit - 1]) if limit else []


FUNCTIONS = {
    "regexMatch": TemplateFunction(lambda *given: bool(_texts(*given)), str, str, metered=True),
    "regexFind": TemplateFunction(lambda *given: "".join(_texts(*given)), str, str, metered=True),
    "regexFindAll": TemplateFunction(_texts, str, str, int, metered=True),
    "regexReplaceAll": TemplateFunction(_replace, str, str, str, metered=True),
    "regexReplaceAllLiteral": TemplateFunction(_replace_literally, str, str, str, metered=True),
    "regexSplit": TemplateFunction(_split, str, str, int, metered=True),
}
