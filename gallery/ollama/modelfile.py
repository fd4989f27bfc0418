"""Reads a Modelfile. Each of its errors starts with the file and the line."""

import codecs
import difflib
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gallery.errors import InvalidModel, explaining_file_errors
from gallery.ollama.manifest import MAX_TEXT_BYTES
from gallery.ollama.parameters import IDLE_PARAMETERS, PARAMETERS, wrong_type, yaml_values
from gallery.ollama.recipe import Recipe

log = logging.getLogger(__name__)

ROLES = ("system", "user", "assistant")

_KEYWORDS = (
    *("FROM", "PARAMETER", "TEMPLATE", "SYSTEM", "MESSAGE", "ADAPTER", "DRAFT", "LICENSE"),
    *("RENDERER", "PARSER", "REQUIRES"),
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_FIRST_WORD = re.compile(r"\s*(\S*)[ \t]*")
_OWN_WORD = re.compile(r"(^|[-_.])modelfile($|[-_.])", re.IGNORECASE)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass(frozen=True)
class Instruction:
    path: Path
    line: int
    keyword: str
    name: str  # a parameter's, or a message's role
    value: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    def fault(self, message: object) -> InvalidModel:
        return InvalidModel(f"{self.place}: {message}")


@dataclass(frozen=True)
class Modelfile:
    path: Path
    instructions: list[Instruction]

    def all(self, keyword: str) -> list[Instruction]:
        return [one for one in self.instructions if one.keyword == keyword]

    def place_of(self, field: str, line: int = 1) -> str:
        """Of a line of the last instruction with this keyword, or for this parameter."""
        lines = [one.line for one in self.instructions if field in (one.keyword.lower(), one.name)]
        return f"{self.path}:{max(lines, default=1) + line - 1}"

    def file(self, instruction: Instruction) -> Path:
        """The path that its value would be."""
        value = instruction.value
        return Path.home() / value[2:] if value.startswith("~/") else self.path.parent / value

    def recipe(self) -> Recipe:
        """All but its files."""

        def last(keyword: str) -> str:
            return "".join(one.value for one in self.all(keyword)[-1:])

        return Recipe(
            template=last("TEMPLATE"),
            renderer=last("RENDERER"),
            parser=last("PARSER"),
            requires=last("REQUIRES"),
            system=last("SYSTEM"),
            messages=[{"role": one.name, "content": one.value} for one in self.all("MESSAGE")],
            licenses=[one.value for one in self.all("LICENSE")],
            parameters=self._parameters(),
        )

    def _parameters(self) -> dict[str, Any]:
        parameters: dict[str, Any] = {}
        for one in self.all("PARAMETER"):
            if one.name == "stop":
                parameters.setdefault("stop", []).append(one.value)
            elif one.name in PARAMETERS:
                parameters[one.name] = _typed_value(one)
            elif one.name in IDLE_PARAMETERS:
                log.warning(f"{one.place}: The parameter {one.name} has no effect. Remove it.")
            else:
                hint = _hint(one.name, list(PARAMETERS))
                raise one.fault(f"There is no parameter {one.name[:80]!r}. {hint}")
        return parameters


def is_modelfile(path: Path) -> bool:
    """By its name, as in `Modelfile`, `Modelfile.tutor` or `tutor.modelfile`, or by its FROM."""
    if path.name.lower().endswith((".gguf", ".yaml", ".yml")):
        return False
    if _OWN_WORD.search(path.name):
        return True
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES:
            return bool(re.search(rb"(?im)^[ \t]*from[ \t]", path.read_bytes()))
    return False


def default_name(path: Path) -> str:
    name = _OWN_WORD.sub("", path.name.removesuffix(".txt")) or path.resolve().parent.name
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-") or "model"


def read_modelfile(path: Path) -> Modelfile:
    with explaining_file_errors(path), path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise InvalidModel(
            f"{path}:1: A Modelfile has at most {MAX_TEXT_BYTES:,} bytes. Shorten it."
        )
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidModel(f"{path}:{line}: This is not UTF-8. Save the file as UTF-8.") from None
    modelfile = Modelfile(path, list(_instructions(text, path)))
    if not modelfile.all("FROM"):
        raise InvalidModel(f"{path}:1: There is no FROM line. Add one with a model or a GGUF file.")
    return modelfile


def _instructions(text: str, path: Path) -> Iterator[Instruction]:
    lines = enumerate(_LINE.findall(text), start=1)
    for number, line in lines:
        place = f"{path}:{number}"
        word, rest = _first_word(line)
        if not word or word.startswith("#"):
            continue
        if (keyword := word.upper()) not in _KEYWORDS:
            hint = _hint(keyword, list(_KEYWORDS))
            raise InvalidModel(f"{place}: {word[:80]!r} is no instruction. {hint}")
        name = ""
        if keyword in ("PARAMETER", "MESSAGE"):
            name, rest = _first_word(rest)
        if keyword == "MESSAGE" and name not in ROLES:
            message = f"The role should be system, user or assistant, not {name[:80]!r}."
            raise InvalidModel(f"{place}: {message}")
        if not rest.strip():
            raise InvalidModel(f"{place}: {line.strip()[:100]} has no value. Write one after it.")
        yield Instruction(path, number, keyword, name, _value(rest.lstrip(), lines, place))


def _first_word(text: str) -> tuple[str, str]:
    found = _FIRST_WORD.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def _value(start: str, lines: Iterator[tuple[int, str]], place: str) -> str:
    """A quoted one runs on until a line ends with the same quotes. There are no escapes."""
    if not start.startswith('"'):
        return start.strip()
    quotes = '"""' if start.startswith('"""') else '"'
    parts = [start.removeprefix(quotes)]
    while not parts[-1].rstrip().endswith(quotes):
        if (following := next(lines, None)) is None:
            raise InvalidModel(f"{place}: This {quotes} is never closed. End a line with {quotes}.")
        parts.append(following[1])
    return "".join(parts).rstrip().removesuffix(quotes)


def _typed_value(parameter: Instruction) -> Any:
    kind, text = PARAMETERS[parameter.name][0], parameter.value
    try:
        value = _BOOLEANS[text.lower()] if kind is bool else kind(text)
        yaml_values({parameter.name: value})
    except (KeyError, ValueError, InvalidModel):
        raise parameter.fault(wrong_type(parameter.name, text)) from None
    return value


def _hint(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word[:80], known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
