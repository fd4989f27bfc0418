"""sprig's regular expressions. Go's never backtrack and ours can, so they run against a clock."""

import time

import regex

from orchestrator.go_regex.compiler import BadPattern, compile_re2
from orchestrator.go_regex.matching import between, find_all, replaced
from orchestrator.prompt.go.interpreter.budget import REGEX_SECONDS, RenderBudget
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction

# Compiling has no time-out, so these bound it.
MAX_PATTERN_CHARS = 1000
MAX_UNROLLED_CHARS = 20_000


def _find(budget: RenderBudget, pattern: str, text: str, limit: int = -1) -> list[regex.Match[str]]:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ValueError(f"the pattern passes the limit of {MAX_PATTERN_CHARS:,} characters")
    started = time.thread_time()
    try:
        if (timeout := budget.regex_seconds_left) <= 0:
            raise TimeoutError
        compiled = compile_re2(pattern, MAX_UNROLLED_CHARS)
        return find_all(compiled, text, timeout=timeout, limit=limit, on_match=budget.spend_steps)
    except TimeoutError:
        raise ValueError(f"patterns passed their time limit of {REGEX_SECONDS:g} s") from None
    except (BadPattern, RecursionError) as error:
        raise ValueError(f"bad pattern: {error}") from None
    finally:
        budget.regex_seconds_left -= time.thread_time() - started


def _texts(budget: RenderBudget, pattern: str, text: str, limit: int = 1) -> list[str]:
    return [match[0] for match in _find(budget, pattern, text, limit)]


def _replace(budget: RenderBudget, pattern: str, text: str, replacement: str) -> str:
    matches = _find(budget, pattern, text)
    budget.spend_steps(len(matches) * replacement.replace("$$", "$").count("$"))
    budget.spend_chars(len(matches) * len(replacement))
    pieces, num_chars = [], 0
    for piece in replaced(text, matches, replacement):
        budget.check_room(num_chars := num_chars + len(piece))
        pieces.append(piece)
    return "".join(pieces)


def _replace_literally(budget: RenderBudget, pattern: str, text: str, replacement: str) -> str:
    return _replace(budget, pattern, text, replacement.replace("$", "$$"))


def _split(budget: RenderBudget, pattern: str, text: str, limit: int) -> list[str]:
    if not (pattern or text):
        return []
    cuts = [m for m in _find(budget, pattern, text) if m.end() > 0 and m.start() < len(text)]
    return between(text, cuts if limit < 0 else cuts[: limit - 1]) if limit else []


FUNCTIONS = {
    "regexMatch": TemplateFunction(lambda *given: bool(_texts(*given)), str, str, metered=True),
    "regexFind": TemplateFunction(lambda *given: "".join(_texts(*given)), str, str, metered=True),
    "regexFindAll": TemplateFunction(_texts, str, str, int, metered=True),
    "regexReplaceAll": TemplateFunction(_replace, str, str, str, metered=True),
    "regexReplaceAllLiteral": TemplateFunction(_replace_literally, str, str, str, metered=True),
    "regexSplit": TemplateFunction(_split, str, str, int, metered=True),
}
