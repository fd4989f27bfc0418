"""Reads the calls out of an answer, as a `CallSyntax` describes them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.conversation import Tool
from orchestrator.formats.arguments import read_json, read_quoted, read_tagged
from orchestrator.formats.json_values import load, repaired_json
from orchestrator.formats.python_arguments import read_keyword, read_python
from orchestrator.formats.repairs import Repair, Repairs, repair_notice
from orchestrator.formats.scanner import Reading, Scanner, WhitespaceTrimmer, sees_any
from orchestrator.formats.syntax import (
    CallSyntax,
    JsonCall,
    NamedCall,
    PythonArguments,
    QuotedArguments,
    TaggedArguments,
    is_tag,
    words,
)
from orchestrator.notice import Notice, NoticeCode

_NAME_CHAR = re.compile(r"[\w.-]")
_WORD = re.compile(r"[\w.+-]*")
_ARGUMENT_KEYS = ("arguments", "parameters")  # models mix them up


@dataclass(frozen=True)
class CallOpened:
    name: str


@dataclass(frozen=True)
class CallArguments:
    text: str


Part = str | CallOpened | CallArguments


class CallReader:
    """A call opens once it names an offered tool and its arguments begin.

    Up to there the scanner records, so that what turns out to be no call is content as written.
    """

    def __init__(
        self, syntax: CallSyntax, tools: Iterable[Tool], scanner: Scanner, *, lenient: bool = False
    ) -> None:
        """`lenient` lets a call lack tags, which would blur the syntaxes if several are tried."""
        self.parts: list[Part] = []
        self.notices: list[Notice] = []
        self.num_calls = 0
        self.unfinished = False
        self.in_call = False  # from a call's trigger to the end of its arguments
        self._syntax = syntax
        self._tools = {tool.name: tool for tool in sorted(tools, key=lambda t: -len(t.name))}
        self._scanner = scanner
        self._lenient = lenient
        self._closing = f"{syntax.closer}\n{syntax.end}"
        self._content = WhitespaceTrimmer(self.parts.append)
        self._name = ""
        self._arguments: list[str] = []
        self._repairs = Repairs()
        self._met_closer = False

    def read(self) -> Reading[None]:
        scanner, syntax = self._scanner, self._syntax
        self._content((yield from scanner.space()))
        if syntax.bare and self._tools:
            yield from self.read_section(announced=False)
        if syntax.only_first and (
            yield from scanner.ahead(self._read_envelope_start(syntax.start))
        ):
            yield from self.read_section()
        while self._tools and not syntax.only_first and (yield from self._read_content()):
            yield from self.read_section()
        yield from scanner.stream_until((), self._content)
        self._content.flush()

    def _read_content(self) -> Reading[bool]:
        """Up to the next section of calls. Says whether there is one."""
        return bool((yield from self._scanner.stream_until((self._syntax.trigger,), self._content)))

    def read_section(self, *, announced: bool = True) -> Reading[None]:
        """One run of calls, with the tags around it."""
        scanner, syntax = self._scanner, self._syntax
        lead = syntax.start + syntax.opener if announced else ""
        repairs: dict[str, Repairs] = {}
        while True:
            num_calls, self._repairs = self.num_calls, Repairs()
            scanner.start_recording()
            self.in_call = announced
            whole = (yield from self._read_lead(lead)) and (yield from self._read_call(announced))
            self.in_call = False
            if self.num_calls == num_calls:
                yield from self._give_back(announced)
                break
            goes_on = yield from self._close_call(whole)
            self._repairs = repairs[self._name] = self._repairs | repairs.get(self._name, set())
            if not goes_on:
                break
            yield from scanner.space()
            if (yield from self._sees_unparted_call()):
                lead = ""
                continue
            lead = syntax.separator + syntax.opener
            if not (syntax.start and words(lead) and (yield from scanner.sees(words(lead)[0]))):
                yield from self._read_closing(syntax.end)
                yield from scanner.space()
                if not (yield from scanner.peek()):
                    self._content.drop()
                break
        made = (repair_notice(name, some) for name, some in repairs.items() if some)
        self.notices += [notice for notice in made if notice not in self.notices]

    def _sees_unparted_call(self) -> Reading[bool]:
        """Ollama's templates write several objects within one pair of tags, and with no comma."""
        if self._met_closer or not (self._lenient and isinstance(self._syntax.body, JsonCall)):
            return False
        return (yield from self._scanner.ahead(self._read_envelope_start()))

    def _read_envelope_start(self, lead: str = "") -> Reading[bool]:
        body = self._syntax.body
        key = body.name_key if isinstance(body, JsonCall) else ""
        if not (yield from self._scanner.accept_layout(f'{lead}\n{{\n"{key}"\n:\n"')):
            return False
        return bool((yield from self._read_name()))

    def _read_lead(self, layout: str) -> Reading[bool]:
        scanner = self._scanner
        for word in words(layout):
            if (yield from scanner.accept_layout(word)):
                continue
            may_lack = is_tag(word) or (word == "[" and isinstance(self._syntax.body, JsonCall))
            if not (self._lenient and (may_lack or (yield from scanner.sees("{")))):
                return False
            self._repairs.add(Repair.OPENING_TAG)
        return True

    def _read_closing(self, layout: str) -> Reading[None]:
        """Those of its words that are there. Any text that follows is content."""
        lacks_one = False
        for word in words(layout):
            if not (yield from self._scanner.accept_layout(word)):
                lacks_one = True
            elif lacks_one:
                self._repairs.add(Repair.CLOSING_TAG)

    def _give_back(self, announced: bool) -> Reading[None]:
        text = self._scanner.stop_recording()
        self._content(text)
        if announced:
            self.unfinished = not (yield from self._scanner.peek())
            self._notice(
                NoticeCode.MALFORMED_CALL,
                f"The model began a tool call with {text[:80]!r}, but did not go on to an offered "
                f"tool and its arguments, so that is left as text. Set strict on the tools.",
            )

    def _close_call(self, whole: bool) -> Reading[bool]:
        """Says whether any text follows."""
        scanner = self._scanner
        yield from scanner.space()
        for marker in () if whole else self._syntax.markers:
            yield from scanner.skip_cut_off(marker)
        if not whole and not (yield from scanner.peek()):
            self.unfinished = True
            self._content.drop()
            message = f"The reply ended inside the call of {self._name}, which is incomplete."
            self._notice(NoticeCode.CALL_CUT, message)
            return False
        if not isinstance(load("".join(self._arguments)), dict):
            self._repairs.clear()
            self._notice(
                NoticeCode.MALFORMED_CALL,
                f"The arguments that the model wrote for {self._name} are not a JSON object. "
                "Set strict on the tool.",
            )
        num_read = scanner.num_read
        yield from self._read_closing(self._syntax.closer)
        self._met_closer = scanner.num_read > num_read
        return True

    def _read_call(self, announced: bool) -> Reading[bool]:
        yield from self._scanner.space()
        body = self._syntax.body
        if isinstance(body, JsonCall):
            return (
                yield from self._read_envelope(body) if announced else self._read_bare_envelope()
            )
        if self._lenient and announced and (yield from self._scanner.sees("{")):
            self._repairs = {Repair.JSON_BODY}
            return (yield from self._read_envelope(JsonCall()))
        return (yield from self._read_named(body))

    def _read_next_name(self) -> Reading[bool]:
        if not (yield from self._scanner.accept_layout(self._syntax.opener)):
            return False
        yield from self._scanner.space()
        return bool((yield from self._read_name()))

    def _read_named(self, body: NamedCall) -> Reading[bool]:
        scanner = self._scanner
        name = yield from self._read_name()
        if not (name and (yield from scanner.accept_layout(body.after_name))):
            return False
        if body.id_pattern:
            yield from scanner.run(_WORD)
            if not (yield from scanner.accept_layout(body.after_id)):
                return False
        yield from scanner.space()
        arguments, closer = body.arguments, self._syntax.closer
        if isinstance(arguments, TaggedArguments):
            if not (yield from sees_any(scanner, words(arguments.before_key + closer))):
                return False
            self._open(name)
            return (yield from self._read_tagged(arguments))
        if (yield from sees_any(scanner, words(closer))):
            self._open(name)
            self._write("{}")
            return True
        if isinstance(arguments, PythonArguments):
            if not (keyword := (yield from read_keyword(scanner))):
                return False
            self._open(name)
            return (yield from read_python(scanner, keyword, self._write, self._repairs))
        if not (yield from scanner.sees("{")):
            return False
        self._open(name)
        quote = arguments.quote if isinstance(arguments, QuotedArguments) else ""
        return (yield from read_quoted(scanner, quote, self._write, self._repairs, self._closing))

    def _read_tagged(self, tags: TaggedArguments) -> Reading[bool]:
        return read_tagged(
            self._scanner,
            tags,
            self._syntax.closer,
            self._tools[self._name].parameters,
            self._write,
            self._repairs,
            trigger=words(self._syntax.opener)[0],
            read_next_call=self._read_next_name,
        )

    def _read_name(self) -> Reading[str]:
        scanner = self._scanner
        for name in self._tools:
            if (yield from scanner.sees(name)):
                following = yield from scanner.peek(len(name))
                return "" if _NAME_CHAR.match(following) else scanner.take(len(name))
        return ""

    def _read_envelope(self, envelope: JsonCall) -> Reading[bool]:
        """Its members may come in any order. Arguments that come before the name must wait."""
        scanner = self._scanner
        name, arguments = "", "{}"
        argument_keys = (*_ARGUMENT_KEYS, envelope.arguments_key)
        if not (yield from scanner.accept("{")):
            return False
        while key := (yield from self._read_key()):
            if not (yield from scanner.accept_layout(":")):
                return False
            yield from scanner.space()
            if key in argument_keys and name and (yield from scanner.sees("{")):
                return (yield from self._stream_envelope(name))
            value = yield from self._read_value()
            if key == envelope.name_key:
                name = str(load(value))
                if name not in self._tools:
                    return False
            elif key in argument_keys and value != "null":
                inner = load(value)
                text = inner if isinstance(inner, str) else value
                arguments = repaired_json(text, self._repairs) or text
            elif key not in (*argument_keys, "type", "id", envelope.id_first):
                return False  # it may be a misplaced argument, which must not be lost
            if not (yield from scanner.accept_layout(",")):
                break
        if not (name and (yield from scanner.accept_layout("}"))):
            return False
        self._open(name)
        self._write(arguments or "{}")
        return True

    def _read_bare_envelope(self) -> Reading[bool]:
        """With no marker, only the exact start of a call tells it from an answer in JSON."""
        accept = self._scanner.accept_layout
        if not (yield from accept("{")):
            return False
        if (yield from accept('"type"')) and not (yield from accept(':\n"function"\n,')):
            return False
        name = (yield from accept('"name"\n:\n"')) and (yield from self._read_name())
        if not (name and (yield from accept('"\n,'))):
            return False
        if not ((yield from accept('"parameters"')) or (yield from accept('"arguments"'))):
            return False
        if not (yield from accept(":")):
            return False
        yield from self._scanner.space()
        return (yield from self._scanner.sees("{")) and (yield from self._stream_envelope(name))

    def _stream_envelope(self, name: str) -> Reading[bool]:
        scanner = self._scanner
        self._open(name)
        if not (yield from read_json(scanner, self._write, self._repairs, self._closing)):
            return False
        while (yield from scanner.accept_layout(",")):
            yield from scanner.space()
            if (yield from scanner.sees("}")):
                self._repairs.add(Repair.COMMA)
                break
            scanner.start_recording()
            key = yield from self._read_key()
            yield from scanner.accept_layout(":")
            yield from self._read_value()
            member = scanner.stop_recording()
            if key not in ("id", "type") and (yield from scanner.peek()):
                message = f"The call of {name} has {member.strip()!r} outside its arguments."
                self._notice(NoticeCode.MALFORMED_CALL, message + " Set strict on the tool.")
        yield from scanner.accept_layout("}")
        return True

    def _read_key(self) -> Reading[str]:
        text = yield from self._read_value()
        if isinstance(key := load(text), str):
            return key
        self._repairs.add(Repair.QUOTES)
        return text if text.isidentifier() else ""

    def _read_value(self) -> Reading[str]:
        yield from self._scanner.space()
        if not (yield from sees_any(self._scanner, "\"'{[")):
            return (yield from self._scanner.run(_WORD))
        parts: list[str] = []
        yield from read_json(self._scanner, parts.append, self._repairs)
        return "".join(parts)

    def _open(self, name: str) -> None:
        self._scanner.stop_recording()
        if not self._content.passed_text:
            self._content.drop()
        self._name, self._arguments = name, []
        self.num_calls += 1
        self.in_call = True
        self.parts.append(CallOpened(name))

    def _write(self, text: str) -> None:
        if text:
            self._arguments.append(text)
            self.parts.append(CallArguments(text))

    def _notice(self, code: NoticeCode, message: str) -> None:
        if all(notice.code != code for notice in self.notices):
            self.notices.append(Notice(code, message))
