"""Calls that no trigger announces, or that stand inside a thought.

The same text may be a quotation or a draft, so it is held until all of it has been seen.
"""

from collections.abc import Iterable

from orchestrator.conversation import Tool
from orchestrator.formats.call_reader import CallReader
from orchestrator.formats.scanner import Reading, Scanner, sees_any
from orchestrator.formats.syntax import CallSyntax, JsonCall, is_tag, words
from orchestrator.formats.untagged_calls import untagged_call_notice
from orchestrator.notice import NoticeCode


class CallSpotter:
    """Looks ahead for whole calls. It never tries a text twice, so its time stays linear."""

    def __init__(self, syntax: CallSyntax, tools: Iterable[Tool], scanner: Scanner) -> None:
        self.tags = tuple(dict.fromkeys([syntax.trigger, *filter(is_tag, syntax.lead)]))
        self._syntax = syntax
        self._tools = tuple(tools)
        self._scanner = scanner
        self._tried_until = 0
        self._all_tags = [marker for marker in syntax.markers if is_tag(marker)]
        self._last_tags = tuple(filter(is_tag, words(f"{syntax.closer}\n{syntax.end}")[-1:]))

    def final_calls(self, closer: str) -> Reading[int]:
        """The length of the calls here, if nothing follows them but perhaps the `closer`."""
        return self._try(self._read_final_calls(closer))

    def unannounced_calls(self) -> Reading[int]:
        """The length of the calls here, if their other tags leave no doubt."""
        return self._try(self._read_unannounced_calls())

    def _try(self, reading: Reading[int]) -> Reading[int]:
        if self._scanner.num_read < self._tried_until:
            return 0
        return (yield from self._scanner.ahead(self._noting_end(reading)))

    def _noting_end(self, reading: Reading[int]) -> Reading[int]:
        length = yield from reading
        self._tried_until = self._scanner.num_read
        return length

    def _read_final_calls(self, closer: str) -> Reading[int]:
        scanner = self._scanner
        while (yield from sees_any(scanner, self.tags)):
            if not (yield from self._read_whole_calls()):
                return 0
        length = len(scanner.looked_at)
        yield from scanner.accept(closer)
        yield from scanner.space()
        return 0 if (yield from scanner.peek()) or not scanner.turn_ended else length

    def _read_unannounced_calls(self) -> Reading[int]:
        scanner = self._scanner
        if not (yield from self._read_whole_calls()):
            return 0
        text = scanner.looked_at.rstrip()
        if not any(tag in text for tag in self._all_tags):
            return 0
        goes_on = (yield from scanner.peek()) and not (yield from sees_any(scanner, self.tags))
        return 0 if goes_on and not text.endswith(self._last_tags) else len(text)

    def _read_whole_calls(self) -> Reading[bool]:
        reader = CallReader(self._syntax, self._tools, self._scanner, lenient=True)
        yield from reader.read_section()
        faults = {notice.code for notice in reader.notices} - {NoticeCode.CALL_REPAIRED}
        return bool(reader.num_calls) and not faults


class LenientCallReader(CallReader):
    """It also takes calls that lack their opening tags, and warns of those that lack all."""

    def __init__(self, syntax: CallSyntax, tools: Iterable[Tool], scanner: Scanner) -> None:
        super().__init__(syntax, tools, scanner, lenient=True)
        self._spotter = CallSpotter(syntax, self._tools.values(), scanner)
        self._text: list[str] = []
        self._in_code = False
        braces = ["{"] if isinstance(syntax.body, JsonCall) else []
        self._starts = (*syntax.lead, *braces, "\n")
        # With no tag but its trigger, a syntax leaves nothing to go by.
        self._looks = any(map(is_tag, syntax.markers - {syntax.trigger}))

    def read(self) -> Reading[None]:
        yield from super().read()
        if notice := untagged_call_notice("".join(self._text), self._tools):
            self._notice(notice.code, notice.message)

    def _read_content(self) -> Reading[bool]:
        scanner, trigger = self._scanner, self._syntax.trigger
        if not self._looks:
            return bool((yield from scanner.stream_until((trigger,), self._pass_on)))
        while (yield from scanner.peek()):
            if (yield from scanner.sees(trigger)):
                return True
            if not self._in_code and (yield from self._spotter.unannounced_calls()):
                return True
            self._pass_on(scanner.take(1))
            yield from scanner.stream_until(self._starts, self._pass_on)
            self._pass_on((yield from scanner.space()))
        return False

    def _pass_on(self, text: str) -> None:
        self._in_code ^= text.count("`") % 2 == 1
        self._text.append(text)
        self._content(text)
