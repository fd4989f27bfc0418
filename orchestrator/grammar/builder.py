"""Writes llguidance's Lark grammars, in which control tokens are ids and all else is bytes.

Its lexer takes the longest match and never backs up. So white space goes into the lexeme that
follows it, and a marker that must win over free text is a lazy lexeme.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.errors import InvalidRequest
from orchestrator.formats.schemas import Schema
from orchestrator.notice import Notice, NoticeCode

ANY = "/(?s:.*)/"
GAP = r"/[ \n]{0,8}/"  # bounded, so that no model can loop in it
NOTHING = '""'
_MOST_NAMED = 10

# These replace a schema's own options, one of which would let invalid documents through.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class GrammarBuilder:
    """Each method returns an expression for use in another rule."""

    def __init__(self, control_tokens: Mapping[str, int], markers: Iterable[str]) -> None:
        markers = list(markers)
        self._markers = markers
        # GigaChat's tokens hold the line breaks that follow its markers. An exact token wins.
        self._tokens = {
            text.rstrip(): token
            for text, token in sorted(control_tokens.items(), reverse=True)
            if text.strip() and any(text.rstrip() in marker for marker in markers)
        }
        longest_first = sorted(self._tokens, key=len, reverse=True)
        self._token_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._num_names = 0
        self.unenforced: list[str] = []  # rules of the schema at hand that the grammar lacks
        self.notices: list[Notice] = []

    def blank(self) -> "GrammarBuilder":
        return GrammarBuilder(self._tokens, self._markers)

    def report_unenforced(self, subject: str) -> None:
        """Turns `unenforced` into a warning about one schema."""
        rules, self.unenforced = list(dict.fromkeys(self.unenforced)), []
        if rules:
            more = f", and {len(rules) - _MOST_NAMED} more" if len(rules) > _MOST_NAMED else ""
            named = ", ".join(rule[:200] for rule in rules[:_MOST_NAMED])
            message = f"The schema of {subject} is enforced, but not all of this: {named}{more}."
            self.notices.append(Notice(NoticeCode.SCHEMA_NOT_ENFORCED, message))

    def has_token(self, text: str) -> bool:
        return bool(self._token_pattern.search(text))

    def text_before_token(self, text: str) -> str:
        return self._token_pattern.split(text, maxsplit=1)[0]

    def lark(self, start: str) -> str:
        return "\n".join(["%llguidance {}", f"start: {start}", *self._lines, ""])

    def reserve(self) -> str:
        """A name for a rule that refers to itself."""
        self._num_names += 1
        return f"r{self._num_names}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str, options: str = "") -> str:
        if (body, options) not in self._names:
            self._names[body, options] = name = self.reserve()
            self.define(name + options, body)
        return self._names[body, options]

    def either(self, choices: Iterable[str]) -> str:
        return self.rule(" | ".join(choices))

    def lexeme(self, pattern: str, *, lazy: bool = False) -> str:
        if (pattern, "terminal") not in self._names:
            self._names[pattern, "terminal"] = name = self.reserve().upper()
            self.define(name, pattern)
        name = self._names[pattern, "terminal"]
        return self.rule(name, "[lazy]") if lazy else name

    def json(self, schema: Schema) -> str:
        return self.rule("%json " + json.dumps({**schema, "x-guidance": _JSON_OPTIONS}))

    def layout(self, layout: str, *, lazy: bool = False) -> str:
        """Fixed text, in which a line break stands for a little white space or none."""
        items = []
        for part in filter(None, self._token_pattern.split(re.sub("\n+", "\n", layout))):
            if part in self._tokens:
                items.append(f"<[{self._tokens[part]}]>")
            else:
                pattern = f" {GAP} ".join(map(literal, part.split("\n")))
                items.append(self.lexeme(pattern, lazy=lazy and not part.endswith("\n")))
        return " ".join(items) or NOTHING

    def text_without(self, *markers: str) -> str:
        return self.lexeme(without(ANY, *markers))

    def anything_through(self, marker: str, *excluded: str) -> str:
        """Like `text_through`, but the format's other control tokens may be in the text."""
        ends = sorted([marker, *excluded])
        others = [
            f"<[{token}]>"
            for text, token in self._tokens.items()
            if not any(text in end for end in ends)
        ]
        lead = f"({self.text_without(*ends)} {self.either(others)})*" if others else ""
        return f"{lead} {self.text_through(marker, without(ANY, *excluded))}"

    def anything_ending_in(self, ending: str, excluded: str) -> str:
        """Unlike `anything_through`, it goes on past an `ending` that is followed by more text."""
        tokens = [f"<[{token}]>" for text, token in self._tokens.items() if text not in excluded]
        lead = f"({self.text_without(excluded)} {self.either(tokens)})*" if tokens else ""
        before, *rest = self._token_pattern.split(ending, maxsplit=1)
        if rest:
            text = self.lexeme(without(f"{ANY} {literal(before)}", excluded))
            return f"{lead} {text} {self.layout(''.join(rest) + chr(10))}"
        return f"{lead} {self.lexeme(without(f'{ANY} {literal(ending)} {GAP}', excluded))}"

    def text_through(self, marker: str, text: str = ANY, padding: str = "") -> str:
        """`text` up to the first `marker`, and that marker."""
        lead, *rest = self._token_pattern.split(marker, maxsplit=1)
        # The parser cannot tell a control token from its spelling, so that is ruled out too.
        pattern = f"({without(text, marker)}) {literal(padding + lead)}"
        if rest:
            return f"{self.lexeme(pattern)} {self.layout(''.join(rest))}"
        return self.lexeme(pattern, lazy=True)


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def without(text: str, *markers: str) -> str:
    return " & ".join([f"({text})", *(f"~({ANY} {literal(each)} {ANY})" for each in markers)])


def compile_error(grammar: str) -> str:
    """Why llguidance refuses a grammar, or ""."""
    from llguidance import LLMatcher

    try:
        refused, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    except ValueError as error:
        refused, messages = True, [str(error)]
    if not refused:
        return ""
    # The rest of the message quotes our grammar, which the client has never seen.
    cause = re.split(r"\n\s*\d+ \|", messages[0])[0]
    return " ".join(re.sub(r"^at \d+\(\d+\): ", "", cause).split())[:500]


def gbnf_as_lark(gbnf: str) -> str:
    from llguidance.gbnf_to_lark import gbnf_to_lark

    try:
        lark = gbnf_to_lark(gbnf)
    except Exception as error:  # the converter raises nothing more specific
        cause = str(error)[:500] or type(error).__name__
    else:
        cause = compile_error(lark)
    if cause:
        raise InvalidRequest(f"The GBNF grammar cannot be compiled: {cause}", param="grammar")
    return lark


def with_subgrammar(lark: str, name: str, subgrammar: str) -> str:
    grammars: list[dict[str, Any]] = [
        {"lark_grammar": lark},
        {"name": name, "lark_grammar": subgrammar},
    ]
    return json.dumps({"grammars": grammars})
