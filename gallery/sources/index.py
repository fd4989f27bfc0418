"""An index's entries, and the index that is built in."""

import difflib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gallery.documents import validate
from gallery.errors import GalleryError, UnknownEntry
from gallery.sources.entry import Entry
from gallery.store.layout import flat_name
from gallery.transfer.read import parse_yaml

STARTER = "smollm2-360m"
BUILTIN = "podium"
BUILTIN_INDEX = Path(__file__).parents[1] / "index.yaml"

_NOT_FOR_DOCUMENTS = ("gallery", "location", "source", "variant", "trust")


@dataclass(frozen=True)
class Index:
    entries: list[Entry]
    problems: list[str]  # one faulty entry does not take the others with it


def parse_index(content: bytes, gallery: str, location: str) -> Index:
    document = parse_yaml(content, location)
    if not isinstance(document.data, list):
        raise GalleryError(f"{document.origin} is not an index, which is a YAML list of entries.")
    entries: dict[str, Entry] = {}
    problems = []
    for position, item in enumerate(document.data):
        where = f"The entry at {document.origin}:{document.line(position)}"
        try:
            entry = validate(Entry, item, where)
        except GalleryError as error:
            problems.append(str(error))
            continue
        name = flat_name(entry.name)
        if taken := entry.model_fields_set.intersection(_NOT_FOR_DOCUMENTS):
            problems.append(f"{where} is left out, because it sets {min(taken)}. Remove that key.")
        elif name.lower() in entries:
            problems.append(f"{where} is left out, because {name!r} is taken. Rename it.")
        else:
            found = {"gallery": gallery, "location": location, "source": f"{gallery}@{name}"}
            entries[name.lower()] = entry.model_copy(update=found | {"name": name})
    if document.ignored_line:
        problems.append(
            f"{document.origin}:{document.ignored_line}: What follows is left out. Remove the ---."
        )
    return Index(list(entries.values()), problems)


@functools.cache
def builtin_entries() -> list[Entry]:
    return parse_index(BUILTIN_INDEX.read_bytes(), BUILTIN, str(BUILTIN_INDEX)).entries


def find_entry(name: str, entries: Sequence[Entry] | None = None) -> Entry:
    """The first entry of that name, in any case; by default, of the built-in ones."""
    wanted = flat_name(name).lower()
    by_name = {
        e.name.lower(): e for e in reversed(builtin_entries() if entries is None else entries)
    }
    if wanted in by_name:
        return by_name[wanted]
    near = difflib.get_close_matches(wanted[:200], by_name)
    hint = f"Did you mean {' or '.join(near)}?" if near else "See `podium models search`."
    raise UnknownEntry(f"No gallery has a model named {name[:200]!r}. {hint}")
