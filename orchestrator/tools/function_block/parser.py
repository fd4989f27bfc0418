"""Reads the calls out of a whole answer, as a YAML's `function` block says."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import regex

from orchestrator.conversation import Tool
from orchestrator.formats.call_reader import CallArguments, CallOpened, CallReader
from orchestrator.formats.families import BUILT_IN_SYNTAXES, HERMES
from orchestrator.formats.repairs import Repair, Repairs, repair_notice
from orchestrator.formats.scanner import Reading, Scanner
from orchestrator.formats.syntax import CallSyntax, JsonCall
from orchestrator.formats.untagged_calls import untagged_call_notice
from orchestrator.go_regex.timed import TimedMatcher
from orchestrator.notice import Notice, NoticeCode
from orchestrator.tools.function_block.early_text import read_message, read_prose
from orchestrator.tools.function_block.json_calls import ParsedCall, as_json, json_calls, printable
from orchestrator.tools.function_block.patterns import CallPatterns
from orchestrator.tools.parser import calls_dropped


@dataclass(frozen=True)
class FunctionBlockRules:
    """How one request's calls are read."""

    patterns: CallPatterns
    held_to: CallSyntax | None = None  # by a grammar
    only_calls: bool = False  # that grammar allows nothing else
    answer_name: str = ""  # of the pseudo-tool, if it was offered
    parallel: bool = True


class FunctionBlockParser:
    """Calls wait for the end of the answer. So does all text, if there are regexes."""

    def __init__(self, reading: FunctionBlockRules, tools: Iterable[Tool]) -> None:
        self.notices: list[Notice] = []
        self.unfinished = False
        self._reading = reading
        self._patterns = reading.patterns
        self._tools = {tool.name: tool for tool in tools}
        self._matcher = TimedMatcher(self.notices)
        self.num_held = 0
        self._answer: list[str] = []
        self._early: list[str] = []
        self._scanner = Scanner()
        self._early_reading: Reading[None] | None = self._read_early()

    def feed(self, text: str) -> str:
        """The content that is certain so far."""
        self._answer.append(text)
        num_parts = len(self._early)
        if self._early_reading:
            self._scanner.feed(text)
            if next(self._early_reading, "ended"):
                self._early_reading = None
        content = "".join(self._early[num_parts:])
        self.num_held += len(text) - len(content)
        return content

    def finish(self, edit: Callable[[str], str]) -> tuple[str, list[ParsedCall]]:
        """The rest of the content, and the calls. They are sought in what `edit` leaves."""
        answer, self.num_held = "".join(self._answer), 0
        if self._reading.only_calls:
            return self._read_only_calls(answer)
        edited = edit(answer)
        calls = self._offered(self._search(self._replace("replace_llm_results", edited)))
        if calls:
            return self._split(calls, self._capture(edited))
        if notice := untagged_call_notice(edited, self._tools):
            self._notice(notice.code, notice.message)
        content = self._replace("replace_llm_results", answer)
        content = content if content.strip() else self._capture(edited) or content
        return content.removeprefix("".join(self._early)), []

    def _read_early(self) -> Reading[None]:
        reading, scanner, sink = self._reading, self._scanner, self._early.append
        if reading.only_calls and reading.held_to and reading.answer_name:
            yield from read_message(
                scanner, reading.held_to, reading.answer_name, self._tools, sink
            )
        elif not (reading.only_calls or any(self._patterns.sources.values())):
            yield from read_prose(scanner, reading.held_to, sink)

    def _read_only_calls(self, answer: str) -> tuple[str, list[ParsedCall]]:
        """The grammar leaves regexes nothing to find, and they could spoil an argument."""
        syntax = self._reading.held_to
        assert syntax
        if isinstance(syntax.body, JsonCall):
            calls = list(json_calls(answer, (syntax.body.name_key, syntax.body.arguments_key)))
        else:
            calls = self._marked_calls(answer, [syntax])
        if self._early and calls[:1] and calls[0].name == self._reading.answer_name:
            calls = calls[1:]  # its message has been passed on
        if self._early and not calls:
            self.notices.clear()  # words that are cut short are no broken call
        elif answer and not calls:
            self._notice(
                NoticeCode.CALL_CUT, "The reply ended inside a call, which is left as text."
            )
            return answer, []
        return self._split(calls, "")

    def _search(self, text: str) -> list[ParsedCall]:
        searched = self._replace("replace_function_results", text)
        calls = list(self._regex_calls(searched))
        if not calls and (self._reading.held_to or not self._patterns.rules("response_regex")):
            for candidate in self._first_groups("json_regex_match", searched) or [searched]:
                calls += json_calls(candidate, self._patterns.call_keys)
        sound = [call for call in calls if call.values is not None]
        # The built-in parsers add what the regexes missed, and mend what they garbled.
        known = Counter(call.name for call in sound)
        added = []
        for call in self._marked_calls(text, BUILT_IN_SYNTAXES, quietly=bool(calls)):
            known[call.name] -= 1
            if known[call.name] < 0:
                added.append(call)
        return sound + added if added else calls

    def _regex_calls(self, text: str) -> Iterator[ParsedCall]:
        name_key, arguments_key = self._patterns.call_keys
        for match in self._matches("response_regex", text):
            arguments = match.groupdict().get(arguments_key) or ""
            if self._patterns.rules("argument_regex"):
                key, value = self._patterns.argument_keys
                pairs = self._matches("argument_regex", arguments)
                if values := {pair[key]: pair[value] or "" for pair in pairs if pair[key]}:
                    arguments = as_json(values)
            yield ParsedCall(match[name_key] or "", arguments.strip() or "{}")

    def _marked_calls(
        self, text: str, syntaxes: Iterable[CallSyntax], *, quietly: bool = False
    ) -> list[ParsedCall]:
        """Those of the first syntax that reads any. `quietly` is for a second opinion."""
        notices: list[Notice] = []
        for syntax in syntaxes:
            reader = CallReader(syntax, self._tools.values(), Scanner.over(text))
            next(reader.read(), None)
            if reader.num_calls:
                self.notices += reader.notices
                if text.rstrip().endswith(HERMES.closer.strip()) and HERMES.trigger not in text:
                    self.notices.append(repair_notice("a tool", {Repair.OPENING_TAG}))
                self.unfinished = reader.unfinished
                return _whole_calls(reader.parts)
            notices = notices or reader.notices
        self.notices += [] if quietly else notices
        return []

    def _offered(self, calls: list[ParsedCall]) -> list[ParsedCall]:
        calls = [self._repaired(call) for call in calls]
        for call in calls:
            if call.name not in self._tools:
                message = f"The model called {call.name[:80]!r}, which is not among the tools."
                self._notice(
                    NoticeCode.MALFORMED_CALL, f"{message} That is not passed on as a call."
                )
            elif call.values is None and not self.unfinished:
                message = (
                    f"The arguments that the model wrote for {call.name} are not a JSON object."
                )
                self._notice(NoticeCode.MALFORMED_CALL, f"{message} Set strict on the tool.")
        return [call for call in calls if call.name in self._tools]

    def _repaired(self, call: ParsedCall) -> ParsedCall:
        repaired = call.repaired(repairs := Repairs())
        if not repairs or call.name not in self._tools:
            return call
        self.notices.append(repair_notice(call.name, repairs))
        return repaired

    def _split(self, calls: list[ParsedCall], captured: str) -> tuple[str, list[ParsedCall]]:
        answers = [call for call in calls if call.name == self._reading.answer_name]
        messages = [printable(str((call.values or {}).get("message", ""))) for call in answers]
        calls = [call for call in calls if call.name != self._reading.answer_name]
        if len(calls) > 1 and not self._reading.parallel:
            self.notices.append(calls_dropped(len(calls)))
            calls = calls[:1]
        texts = list(filter(None, [captured, *messages]))
        return "\n\n".join(["", *texts] if self._early else texts), calls

    def _capture(self, text: str) -> str:
        return "".join(self._first_groups("capture_llm_results", text)[:1]).strip()

    def _first_groups(self, key: str, text: str) -> list[str]:
        for rule in self._patterns.rules(key):
            if matches := self._matcher.find_all(rule, text):
                return [match[1] or "" for match in matches]
        return []

    def _matches(self, key: str, text: str) -> Iterator[regex.Match[str]]:
        for rule in self._patterns.rules(key):
            yield from self._matcher.find_all(rule, text)

    def _replace(self, key: str, text: str) -> str:
        for rule, replacement in self._patterns.replacements(key):
            text = self._matcher.replace(rule, text, replacement)
        return text

    def _notice(self, code: NoticeCode, message: str) -> None:
        if all(notice.code != code for notice in self.notices):
            self.notices.append(Notice(code, message))


def _whole_calls(parts: Iterable[str | CallOpened | CallArguments]) -> list[ParsedCall]:
    calls: list[tuple[str, list[str]]] = []
    for part in parts:
        if isinstance(part, CallOpened):
            calls.append((part.name, []))
        elif isinstance(part, CallArguments):
            calls[-1][1].append(part.text)
    return [ParsedCall(name, "".join(texts)) for name, texts in calls]
