"""The one YAML reader. It keeps scalars as written and remembers the line of every key.

YAML guesses a type from how a value looks, which turns the stop word `no` into false and version
`1.10` into 1.1. Here the field that receives a value decides what it is; `resolve` guesses only for
parts that have no declared type.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import yaml

MAX_FILE_MB = 32
MAX_DEPTH = 100
MAX_ALIASED_MB = 32

_MB = 1_000_000
_BYTES_PER_VALUE = 32  # so that repeating empty values is not free

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("bool", "float", "int", "merge", "null", "timestamp")}
_KNOWN_TAGS = {None, _TAG + "map", _TAG + "seq", _TAG + "str", *_TYPED_TAGS}
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_PREFIXED_INTEGER = re.compile(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)


class YamlError(Exception):
    """A fault at one line of a YAML text."""

    def __init__(self, origin: str, line: int, cause: str) -> None:
        super().__init__(origin, line, cause)
        self.origin = origin
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.origin}:{self.line}: {self.cause}"


class PlainScalar(str):
    """A scalar written without quotes, which may therefore mean a number or a boolean."""

    __slots__ = ()


@dataclass(slots=True)
class _Node:
    """A parsed value. Aliases share it, so `size` and `height` say what it would expand to."""

    value: "str | list[_Node] | dict[str, _Node]"
    line: int
    size: int = _BYTES_PER_VALUE
    height: int = 0

    def at(self, line: int) -> "_Node":
        return _Node(self.value, line, self.size, self.height)

    def expand(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.expand() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.expand() for child in self.value]
        return None if isinstance(self.value, PlainScalar) and self.value in _NULLS else self.value


@dataclass(frozen=True)
class YamlDocument:
    """`data` is dicts, lists, None and text. No two parts of it are the same container."""

    data: Any
    origin: str
    ignored_line: int | None  # where a second document starts, if there is one
    _root: _Node = field(repr=False)

    def line(self, *path: str | int) -> int:
        """The line of a key or list item; if it is absent, that of its nearest parent."""
        node = self._root
        for step in path:
            match node.value, step:
                case dict() as keys, str() as key if key in keys:
                    node = keys[key]
                case list() as items, int() as index if 0 <= index < len(items):
                    node = items[index]
                case _:
                    break
        return node.line


def read_yaml(path: Path) -> YamlDocument:
    """Read a UTF-8 file. Raises OSError if it cannot be opened, and YamlError for its content."""
    if path.stat().st_size > MAX_FILE_MB * _MB:
        raise YamlError(str(path), 1, f"The file is larger than {MAX_FILE_MB} MB. Split it.")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError(str(path), line, "The file is not UTF-8. Save it as UTF-8.") from None
    return load_yaml(text, str(path))


def load_yaml(text: str, origin: str) -> YamlDocument:
    """Parse the first document in `text`. Errors name `origin` as the file."""
    text = text.removeprefix("\ufeff")
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        escape = f"\\u{ord(found[0]):04x}"
        raise YamlError(
            origin,
            text.count("\n", 0, found.start()) + 1,
            f"YAML does not allow the character {escape}. Save the file as UTF-8 text, "
            f'or write "{escape}" in double quotes if it is meant.',
        )
    try:
        return _parse(text, origin)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None


def resolve(data: Any) -> Any:
    """A copy of `data` in which unquoted values are numbers and booleans. Keys stay text."""
    if isinstance(data, dict):
        return {str(key): resolve(value) for key, value in data.items()}
    if isinstance(data, list):
        return [resolve(item) for item in data]
    return _guess_type(data) if isinstance(data, PlainScalar) else data


def dump_yaml(data: Any) -> str:
    """YAML for a `YamlDocument.data` or for ordinary values. It reads back as the same."""
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)


def _guess_type(text: str) -> bool | int | float | str:
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PREFIXED_INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return str(text)


class _BadEscape(yaml.scanner.ScannerError):
    pass


class _GoEscapeLoader(yaml.SafeLoader):
    """Go's YAML library accepts "\\'", and LocalAI's gallery relies on it."""

    ESCAPE_REPLACEMENTS: ClassVar = {**yaml.SafeLoader.ESCAPE_REPLACEMENTS, "'": "'"}  # type: ignore[misc]

    def scan_flow_scalar(self, style: str) -> Any:
        """Refuse escapes that are no character, as the C parser does."""
        try:
            token = super().scan_flow_scalar(style)
            token.value.encode()
        except (OverflowError, ValueError):
            mark = self.get_mark()
            raise _BadEscape(None, None, "invalid Unicode escape", mark) from None
        return token


def _parse(text: str, origin: str) -> YamlDocument:
    if yaml.__with_libyaml__:
        try:
            return _Composer(yaml.parse(text, yaml.CSafeLoader), origin).document()
        except yaml.scanner.ScannerError as error:
            # Only the slow parser can be taught another escape.
            if not _split_at(error.problem_mark, text)[1].startswith("\\'"):
                raise
    return _Composer(yaml.parse(text, _GoEscapeLoader), origin).document()


def _split_at(mark: yaml.Mark | None, text: str) -> tuple[str, str]:
    """The text before a parser's mark, and from it on."""
    lines = text.splitlines(keepends=True)
    at = sum(map(len, lines[: mark.line])) + mark.column if mark else 0
    return text[:at], text[at:]


def _syntax_error(error: yaml.MarkedYAMLError, text: str, origin: str) -> YamlError:
    """Goes by the error's type and place, since PyYAML's two parsers have different messages."""
    lines = text.splitlines() or [""]
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    start = error.context_mark.line + 1 if error.context_mark else line
    context = error.context or ""
    is_escape = _is_bad_escape(error, text)
    is_tab = re.match(r" *\t", lines[line - 1])
    if isinstance(error, yaml.scanner.ScannerError) and not (is_escape or is_tab):
        line = min(start, line)  # of an open quote or a key with no colon, which is noticed later
    elif start != line:
        context += f" that starts at line {start}"
    before = _split_at(error.problem_mark, text)[0]
    if is_escape:
        way_out = "Put text that holds backslashes in single quotes."
    elif sum(map(before.count, "[{")) - sum(map(before.count, "]}")) > MAX_DEPTH:
        way_out = f"Nest values at most {MAX_DEPTH} deep."
    else:
        way_out = _way_out(lines[max(line - 2, 0) : line])
    cause = " ".join(filter(None, [error.problem, context]))
    return YamlError(origin, line, f"This is not valid YAML: {cause}. {way_out}")


def _is_bad_escape(error: yaml.MarkedYAMLError, text: str) -> bool:
    """One parser marks the backslash, and the other what follows it."""
    before, after = _split_at(error.problem_mark, text)
    is_quoted = bool(error.context_mark) and _split_at(error.context_mark, text)[1][:1] == '"'
    is_at_one = after.startswith("\\") or before.endswith(("\\", "\\x", "\\u", "\\U"))
    return isinstance(error, _BadEscape) or (is_quoted and is_at_one)


def _way_out(lines: list[str]) -> str:
    """`lines` ends with the one at fault."""
    if re.match(r" *\t", lines[-1]):
        return "Indent with spaces, not tabs."
    if lines[-1].startswith("```"):
        return "Remove the ``` lines, which are Markdown."
    if any("\xa0" in line for line in lines):
        return "Replace the no-break spaces on this line or the one above with ordinary ones."
    return "Check the indentation, quotes and brackets, and quote text that holds : or {."


class _Composer:
    """Builds nodes from parser events, so that limits apply before anything large is built."""

    def __init__(self, events: Iterator[Any], origin: str) -> None:
        self.events = events
        self.origin = origin
        self.anchors: dict[str, _Node] = {}
        self.aliased_bytes = 0

    def document(self) -> YamlDocument:
        next(self.events)
        root, ignored_line = _Node(PlainScalar(), 1), None
        if isinstance(next(self.events), yaml.DocumentStartEvent):
            root = self._node(next(self.events), depth=0)
            next(self.events)
            # Reading this far also reports text that is left over after the document.
            following: Any = next(self.events)
            if isinstance(following, yaml.DocumentStartEvent):
                ignored_line = _line_of(following)
        return YamlDocument(root.expand(), self.origin, ignored_line, root)

    def _node(self, event: Any, depth: int) -> _Node:
        line = _line_of(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        self._check_depth(depth, line)
        if event.tag not in _KNOWN_TAGS:
            cause = f"The tag {event.tag} is not supported. Quote text that starts with !."
            raise YamlError(self.origin, line, cause)
        if isinstance(event, yaml.ScalarEvent):
            is_plain = event.tag in _TYPED_TAGS if event.tag else not event.style
            text = PlainScalar(event.value) if is_plain else event.value
            node = _Node(text, line, _BYTES_PER_VALUE + len(text))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = list(self._children(depth))
            node = _container(items, items, line)
        else:
            children = list(self._children(depth))
            node = _container(self._mapping(children), children, line)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[_Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, children: list[_Node]) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        merged: dict[str, _Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                cause = "A key must be text. Quote a value that starts with {{, as a template does."
                raise YamlError(self.origin, key.line, cause)
            if isinstance(key.value, PlainScalar) and key.value == "<<":
                self._merge(value, into=merged)
            elif (name := str(key.value)) not in own:
                own[name] = value.at(key.line)
            elif own[name].expand() != value.expand():
                cause = f"{name!r} is already set at line {own[name].line}. Remove one of the two."
                raise YamlError(self.origin, key.line, cause)
        return merged | own

    def _merge(self, sources: _Node, into: dict[str, _Node]) -> None:
        for source in sources.value if isinstance(sources.value, list) else [sources]:
            if not isinstance(source.value, dict):
                cause = "<< merges only mappings. Give it an alias of one, as in <<: *base."
                raise YamlError(self.origin, source.line, cause)
            for key, value in source.value.items():
                into.setdefault(key, value)

    def _alias(self, name: str, line: int, depth: int) -> _Node:
        if name not in self.anchors:
            cause = f"No finished &{name} comes before *{name}. Quote text that starts with *."
            raise YamlError(self.origin, line, cause)
        node = self.anchors[name]
        self._check_depth(depth + node.height, line)
        self.aliased_bytes += node.size
        if self.aliased_bytes > MAX_ALIASED_MB * _MB:
            cause = f"Aliases expand to more than {MAX_ALIASED_MB} MB. Repeat less, or split it."
            raise YamlError(self.origin, line, cause)
        return node.at(line)

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            cause = f"Values are nested more than {MAX_DEPTH} deep. Flatten them."
            raise YamlError(self.origin, line, cause)


def _container(value: list[_Node] | dict[str, _Node], children: list[_Node], line: int) -> _Node:
    size = _BYTES_PER_VALUE + sum(child.size for child in children)
    return _Node(value, line, size, max((child.height + 1 for child in children), default=0))


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_plain(self, text: PlainScalar) -> yaml.ScalarNode:
        if isinstance(_guess_type(text), str):
            return self.represent_text(str(text))
        # The emitter leaves out the quotes only if the tag is the one that it would guess.
        tag = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(text))

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        # Outside double quotes, YAML takes these three characters for line breaks.
        if re.search("[\x85\u2028\u2029]", text) or not isinstance(_guess_type(text), str):
            style = '"'
        return self.represent_scalar(_TAG + "str", text, style)


_Dumper.add_representer(PlainScalar, _Dumper.represent_plain)
_Dumper.add_representer(str, _Dumper.represent_text)
