"""Arguments in tags, `<parameter=city>Oslo</parameter>`, read as JSON text while they arrive."""

import re
from collections.abc import Callable

from orchestrator.formats.json_values import dump, typed_value
from orchestrator.formats.repairs import Repair, Repairs
from orchestrator.formats.scanner import Reading, Scanner, Sink, sees_any
from orchestrator.formats.schemas import Schema, property_names, property_types
from orchestrator.formats.syntax import TaggedArguments, words

_MARK = "\ud800"  # no decoded text has it
_WITHOUT_TEXT = {"integer", "number", "boolean", "null"}


class TaggedReader:
    """A value has no escapes, so a tag inside it may be its text, or may show that it is over.

    At such a tag the stream waits for the rest of the call, which settles the matter.
    """

    def __init__(
        self,
        scanner: Scanner,
        tags: TaggedArguments,
        closer: str,
        schema: Schema,
        sink: Sink,
        repairs: Repairs,
        trigger: str,
        read_next_call: Callable[[], Reading[bool]] | None,  # up to its tool's name
    ) -> None:
        self._scanner = scanner
        self._tags = tags
        self._closers = words(closer)
        self._schema = schema
        self._sink = sink
        self._repairs = repairs
        self._trigger = trigger
        self._read_next_call = read_next_call
        self._keys: set[str] = set()
        self._comma = ""
        self._may_quote_tags = True  # the value that is being read, if it is well-formed
        self._value_ends = (tags.padding + tags.after_value, tags.after_value)
        signs = [tags.before_key.strip(), *self._closers]
        self._signs = tuple(lead + sign for sign in signs for lead in ("\n", ""))

    def read(self) -> Reading[bool]:
        """Up to the call's closer. Says whether it got there."""
        stream, tags = self._scanner, self._tags
        self._sink("{")
        while True:
            yield from self._scanner.space()
            if not self._scanner.num_unread:
                self._scanner = stream  # from the rest of the call, which was read apart
            scanner = self._scanner
            if not (yield from scanner.peek()) and scanner.turn_ended:
                self._repairs.add(Repair.CLOSING_TAG)
                break
            if (yield from sees_any(scanner, self._closers)):
                break
            if not (yield from scanner.accept(tags.before_key.strip())):
                return False
            parts: list[str] = []
            yield from scanner.stream_until((words(tags.after_key)[0],), parts.append)
            key = "".join(parts).strip()
            if not (yield from scanner.accept_layout(tags.after_key)):
                self._sink(self._comma + dump(key)[:-1])
                return False
            if not (yield from self._read_member(key)):
                return False
        self._sink("}")
        return True

    def _read_member(self, key: str) -> Reading[bool]:
        scanner, tags = self._scanner, self._tags
        self._keys.add(key)
        types = stated = property_types(self._schema, key)
        may_be_empty = not stated or "string" in stated
        if tags.type_flags and (yield from scanner.accept(tags.type_flags[0])):
            types = {"string"}
        elif tags.type_flags and (yield from scanner.accept(tags.type_flags[1])):
            types = set() if may_be_empty else stated
        is_padded = yield from scanner.accept(tags.padding)
        self._may_quote_tags = is_padded and not (stated and stated <= _WITHOUT_TEXT)
        if may_be_empty and types - {"null"} == {"string"}:
            nulls = [word + end for word in ("null", "None") for end in self._value_ends]
            if "null" not in types or not (yield from sees_any(scanner, nulls)):
                self._write_member(key, '"')
                is_whole = yield from self._read_text(lambda text: self._sink(dump(text)[1:-1]))
                self._sink('"' if is_whole else "")
                return is_whole
        # Only the whole of such a value shows whether it is JSON, a Python literal or a string.
        parts: list[str] = []
        is_whole = yield from self._read_text(parts.append)
        text = "".join(parts)
        if is_whole and not (may_be_empty or text.strip()):
            self._repairs.add(Repair.EMPTY_VALUE)
            if "null" in stated:
                self._write_member(key, "null")
        else:
            self._write_member(key, typed_value(text, types, self._repairs) if is_whole else text)
        return is_whole

    def _write_member(self, key: str, value: str) -> None:
        self._sink(f"{self._comma}{dump(key)}: {value}")
        self._comma = ", "

    def _read_text(self, sink: Sink) -> Reading[bool]:
        start = self._scanner.num_read
        end = yield from self._scanner.stream_until(self._value_ends + self._signs, sink)
        if end in self._signs:
            on_new_line = bool(self._tags.padding) and self._scanner.num_read == start
            rest, is_open = yield from self._read_rest_of_call()
            self._scanner = Scanner.over(self._with_values_closed(rest, is_open, on_new_line))
            self._signs = ()
            end = yield from self._scanner.stream_until(self._value_ends, sink)
        self._scanner.take(len(end))
        return bool(end)

    def _read_rest_of_call(self) -> Reading[tuple[str, bool]]:
        """The text before the call's closer, and whether the last value in it is left open."""
        scanner, after_value = self._scanner, self._tags.after_value
        markers = (after_value, *self._closers, *filter(None, [self._trigger]))
        parts: list[str] = []
        closed_at: int | None = None  # the part at which the call's closer may begin
        is_quoting = False  # the value has begun a call of its own
        while marker := (yield from scanner.stream_until(markers, parts.append)):
            if marker == after_value:
                parts += [scanner.take(len(marker)), (yield from scanner.space())]
                if not (yield from scanner.sees(self._tags.before_key.strip())):
                    return "".join(parts), False
                closed_at, is_quoting = None, False
                continue
            if marker in self._closers:
                # The last closer counts, and it may be several tags.
                if closed_at is None or marker == self._closers[0]:
                    closed_at = len(parts)
            elif closed_at is None or is_quoting:
                is_quoting = True
            elif self._read_next_call and (yield from scanner.ahead(self._read_next_call())):
                break
            parts.append(scanner.take(len(marker)))
        tail = "".join(parts[closed_at:])
        if closed_at is None or not (marker or self._ends_call(tail)):
            return "".join(parts), False
        scanner.unread(tail)
        return "".join(parts[:closed_at]), True

    def _ends_call(self, tail: str) -> bool:
        """Of the end of a reply, which may also be a value that a limit has cut."""
        tail, closer = "".join(tail.split()), "".join(self._closers)
        if not self._scanner.turn_ended:
            return tail == closer
        return tail.startswith(closer) or tail in self._closers

    def _with_values_closed(self, rest: str, is_open: bool, on_new_line: bool) -> str:
        """A tag starts the next argument only if the tool has that key and the call lacks it."""
        tags = self._tags
        after_key = r"\s*".join(map(re.escape, words(tags.after_key)))
        key_tag = re.compile(rf'{re.escape(tags.before_key.strip())}([^<>"\n]*){after_key}')
        values = rest.split(tags.after_value)
        starts = (key_tag.match(value.lstrip()) for value in values[1:])
        given = self._keys | {start[1].strip() for start in starts if start}
        names, required = property_names(self._schema), self._schema.get("required")

        def close(found: re.Match[str]) -> str:
            key, at = found[1].strip(), found.start()
            starts_line = found.string[at - 1] == "\n" if at else on_new_line
            is_needed = isinstance(required, list) and key in required
            if key in given or (names and key not in names):
                return found[0]
            if tags.own_lines and self._may_quote_tags and not (starts_line or is_needed):
                return found[0]
            given.add(key)
            self._repairs.add(Repair.OPEN_VALUE)
            return _MARK + found[0]

        closed = tags.after_value.join(key_tag.sub(close, value) for value in values)
        if is_open:
            self._repairs.add(Repair.OPEN_VALUE)
            closed += _MARK
        return re.sub(f"\n?{_MARK}", lambda _: self._value_ends[0], closed)
