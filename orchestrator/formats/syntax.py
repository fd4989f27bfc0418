"""The description of a family's call syntax, which the parser and the grammar share.

In every layout here, a line break stands for any white space, or none.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class JsonArguments:
    """`{"city": "Oslo"}`"""


@dataclass(frozen=True)
class TaggedArguments:
    """`<parameter=city>Oslo</parameter>`: strings are bare, so only the schema tells the type."""

    before_key: str
    after_key: str
    after_value: str
    padding: str = ""  # on both sides of a value, and no part of it
    type_flags: tuple[str, str] | None = None  # after the key: for a string, for anything else
    own_lines: bool = False  # the tag before a key is short, and counts only at a line's start


@dataclass(frozen=True)
class QuotedArguments:
    """`{city:<|"|>Oslo<|"|>}`: JSON with bare, sorted keys and unescaped strings."""

    quote: str


@dataclass(frozen=True)
class PythonArguments:
    """`city="Oslo", days=3`, up to a closing parenthesis."""


Arguments = JsonArguments | TaggedArguments | QuotedArguments | PythonArguments


@dataclass(frozen=True)
class JsonCall:
    """A call that is one JSON object."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_first: str = ""  # the key of a call id before the name
    id_last: str = ""  # or after the arguments
    arguments_first: bool = False  # in a grammar; either order is read


@dataclass(frozen=True)
class NamedCall:
    """A call that is a bare name, perhaps an id, and arguments."""

    after_name: str
    arguments: Arguments = JsonArguments()
    id_pattern: str = ""
    after_id: str = ""


@dataclass(frozen=True)
class CallSyntax:
    """`start`, then `opener body closer` for each call with `separator` between, then `end`."""

    name: str
    body: JsonCall | NamedCall = JsonCall()
    start: str = ""
    opener: str = ""
    closer: str = ""
    separator: str = "\n"
    end: str = ""
    parallel: bool = True
    bare: bool = False  # a call at the start of an answer needs no trigger
    own_message: bool = False  # `start` is the end of the answer's message, and a new header
    ends_reasoning: bool = False  # the model may go from a thought to a call with no closing tag
    handover: str = ""  # a token after which the tool speaks, so it ends the reply
    only_first: bool = False  # its trigger is ordinary text anywhere but at an answer's start

    @property
    def trigger(self) -> str:
        return (self.start + self.opener).split("\n")[0]

    @property
    def lead(self) -> list[str]:
        """The words before the first call's body."""
        return words(self.start + self.opener)

    @property
    def markers(self) -> frozenset[str]:
        layouts = [self.start, self.opener, self.closer, self.separator, self.end]
        if isinstance(self.body, NamedCall):
            layouts += [self.body.after_name, self.body.after_id]
            match self.body.arguments:
                case TaggedArguments() as tags:
                    layouts += [tags.before_key, tags.after_key, tags.after_value]
                case QuotedArguments(quote):
                    layouts.append(quote)
        return frozenset(word for layout in layouts for word in words(layout))


def words(layout: str) -> list[str]:
    return [word for word in layout.split("\n") if word]


def is_tag(word: str) -> bool:
    """Whether a word of a layout is the family's own, and no ordinary text or punctuation."""
    return "<" in word or (word.startswith("[") and word.endswith("]"))
