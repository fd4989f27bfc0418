"""The indexes that the operator configured, and then the built-in one."""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress

from pydantic import Field, RootModel

from gallery.documents import parse_json
from gallery.errors import GalleryError, UnknownEntry
from gallery.sources.entry import Entry, GalleryDocument
from gallery.sources.index import BUILTIN, Index, builtin_entries, find_entry, parse_index
from gallery.sources.index_cache import IndexCache
from gallery.transfer.read import read_bytes
from gallery.transfer.trust import OPERATOR
from gallery.uris import local_path, without_password

log = logging.getLogger(__name__)

MAX_AGE_SECONDS = 3600


class Gallery(GalleryDocument, frozen=True):
    url: str = Field(min_length=1)
    name: str = Field(pattern="^[^@]+$")
    mirrors: list[str] = []

    def load(self, max_age_seconds: float) -> Index:
        """From the first address that answers, or else as it was last seen."""
        path = local_path(self.url)
        url = str(path.absolute()) if path else self.url
        cache = IndexCache(self.name, url)
        if not path and cache.age_seconds() < max_age_seconds and (index := cache.read()):
            return index
        failures = []
        # Only an install waits for a busy host, and only if there is no other copy.
        is_patient = not (max_age_seconds or self.mirrors) and math.isinf(cache.age_seconds())
        for location in (url, *self.mirrors):
            try:
                content = read_bytes(location, OPERATOR, is_patient=is_patient)
                if (index := cache.read(content)) is None:
                    index = parse_index(content, self.name, location)
                    cache.write(content, index)
                return index
            except GalleryError as error:
                failures.append(str(error))
        problem = f"The gallery {self.name} cannot be read. {' '.join(failures)}"
        if not path and (index := cache.read()):
            return Index(index.entries, [f"{problem} Its last copy is used.", *index.problems])
        return Index([], [problem])


class Galleries:
    """Every method may fetch an index, and so blocks. All are safe to call from several threads."""

    def __init__(self, configured: Sequence[Gallery] = ()) -> None:
        self.configured = list(configured)
        self.problems: dict[str, list[str]] = {}  # by gallery, as of when it was last read
        names = [gallery.name.lower() for gallery in configured] + [BUILTIN]
        if twice := [name for name in names if names.count(name) > 1]:
            raise GalleryError(
                f"Two galleries are called {twice[0]!r}. Name them in a JSON list, "
                'as in [{"name": "team", "url": "..."}].'
            )

    @classmethod
    def parse(cls, text: str) -> "Galleries":
        """LocalAI's JSON list, or URLs and paths separated by commas."""
        if text.lstrip().startswith(("[", "{")):
            shape = RootModel[list[Gallery]]
            return cls(parse_json(shape, text.encode(errors="replace"), "--galleries").root)
        urls = filter(None, (url.strip() for url in text.split(",")))
        return cls([Gallery(name=_name_for(url), url=url) for url in urls])

    def entries(self) -> list[Entry]:
        """A hosted index is fetched again after an hour."""
        lists = [self._load(gallery, MAX_AGE_SECONDS) for gallery in self.configured]
        return [entry for entries in (*lists, builtin_entries()) for entry in entries]

    def search(self, query: str) -> list[Entry]:
        return matching(self.entries(), query)

    def find(self, name: str) -> Entry:
        """`name` or `gallery@name`, in any case, from indexes that are fetched anew."""
        prefix, _, bare_name = name.lower().rpartition("@")
        names = [gallery.name.lower() for gallery in self.configured] + [BUILTIN]
        if prefix and prefix not in names:
            raise UnknownEntry(
                f"There is no gallery called {prefix[:200]!r}, only {', '.join(names)}. "
                "Add it with --galleries."
            )
        seen, problems = [], []
        for gallery in self.configured:
            if prefix in ("", gallery.name.lower()):
                seen += (entries := self._load(gallery, max_age_seconds=0))
                problems += self.problems[gallery.name]
                with suppress(UnknownEntry):
                    return find_entry(bare_name, entries)
        try:
            return find_entry(
                bare_name, seen + (builtin_entries() if prefix in ("", BUILTIN) else [])
            )
        except UnknownEntry as error:
            raise UnknownEntry(" ".join([str(error), *problems[:1]])) from None

    def variants_of(self, entry: Entry) -> list[Entry]:
        """The other builds of an entry that its gallery has."""
        wanted = [variant.model.lower() for variant in entry.variants]
        entries = self.entries() if wanted else []
        siblings = {e.name.lower(): e for e in entries if e.gallery == entry.gallery}
        if missing := [name for name in wanted if name not in siblings]:
            log.warning(f"{entry.name} has variants that its gallery lacks: {', '.join(missing)}.")
        return [siblings[name] for name in wanted if name in siblings]

    def _load(self, gallery: Gallery, max_age_seconds: float) -> list[Entry]:
        index = gallery.load(max_age_seconds)
        already_logged = set(self.problems.get(gallery.name, []))
        self.problems[gallery.name] = index.problems
        for problem in index.problems:
            if problem not in already_logged:
                log.warning(problem)
        return index.entries


def matching(entries: Sequence[Entry], query: str) -> list[Entry]:
    """The entries that hold every word: first in their name, then a tag, then anywhere.

    Among the first, the exact name leads, and then the names that start with the query.
    """
    words = query.lower().split()
    ranked: tuple[list[Entry], ...] = ([], [], [])
    for entry in entries:
        text = ""
        parts = (entry.source, " ".join(entry.tags), f"{entry.license} {entry.description}")
        for matches, part in zip(ranked, parts, strict=True):
            text += f" {part.lower()}"
            if all(word in text for word in words):
                matches.append(entry)
                break

    def distance(entry: Entry) -> tuple[bool, bool]:
        name, wanted = entry.name.lower(), "-".join(words)
        return wanted not in (name, entry.source.lower()), not name.startswith(wanted)

    ranked[0].sort(key=distance)
    return [entry for matches in ranked for entry in matches]


def _name_for(url: str) -> str:
    """The file's name, or where that says nothing, the folder's or the host's."""
    path = local_path(url)
    text = str(path.resolve()) if path else re.sub(r"[@?#].*", "", without_password(url))
    parts = [re.sub(r"\.(ya?ml|json)$|:\d+$", "", part) for part in text.split("/")]
    distinctive = [part for part in parts if part not in ("", "index", "gallery")]
    return distinctive[-1].replace("@", "-") if distinctive else "gallery"
