"""Reads a call's arguments in each syntax, and writes them as JSON text while they arrive.

Each reader says whether it came to the end of the arguments, and adds what it put right to
`repairs`. None closes what a limit has cut short.
"""

from collections.abc import Callable

from orchestrator.formats.json_values import JsonReader
from orchestrator.formats.repairs import Repairs
from orchestrator.formats.scanner import Reading, Scanner, Sink
from orchestrator.formats.scanner import sees_any as sees_any
from orchestrator.formats.schemas import Schema
from orchestrator.formats.syntax import TaggedArguments, words
from orchestrator.formats.tagged_arguments import TaggedReader


def read_json(
    scanner: Scanner, sink: Sink, repairs: Repairs | None = None, closer: str = ""
) -> Reading[bool]:
    return read_quoted(scanner, "", sink, repairs, closer)


def read_quoted(
    scanner: Scanner, quote: str, sink: Sink, repairs: Repairs | None = None, closer: str = ""
) -> Reading[bool]:
    repairs = Repairs() if repairs is None else repairs
    return JsonReader(scanner, sink, repairs, closers=words(closer), quote=quote).read()


def read_tagged(
    scanner: Scanner,
    tags: TaggedArguments,
    closer: str,
    schema: Schema,
    sink: Sink,
    repairs: Repairs | None = None,
    *,
    trigger: str = "",
    read_next_call: Callable[[], Reading[bool]] | None = None,
) -> Reading[bool]:
    repairs = Repairs() if repairs is None else repairs
    return TaggedReader(
        scanner, tags, closer, schema, sink, repairs, trigger, read_next_call
    ).read()
