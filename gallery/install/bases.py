"""Reads the base documents of a whole index: many entries share a few."""

import time
from collections.abc import Iterable
from contextlib import suppress
from threading import Thread
from typing import Any

from gallery.errors import GalleryError
from gallery.install.plan import base_location, read_base
from gallery.sources.entry import Entry
from gallery.sources.index import Index
from gallery.sources.index_cache import IndexCache
from gallery.uris import local_path

MAX_AGE_SECONDS = 24 * 3600
RETRY_SECONDS = 300
WAIT_SECONDS = 5  # for all that are due; the rest arrive for a later listing
NUM_THREADS = 8

Config = dict[str, Any]


class BaseConfigs:
    """A hosted one is kept on disk, and an old copy serves until a new one arrives."""

    def __init__(self) -> None:
        self._tried: dict[str, float] = {}
        self._fetched: dict[str, Config] = {}  # the disk may be read-only

    def of(self, entries: Iterable[Entry]) -> dict[tuple[str, str], Config]:
        """By each entry's `location` and `url`. One that cannot be read is left out."""
        users = {(entry.location, entry.url): entry for entry in entries if entry.url}
        places = {key: base_location(entry) for key, entry in users.items()}
        hosted = {place: users[key] for key, place in places.items() if not local_path(place)}
        self._refresh(hosted)
        found = {}
        for key, place in places.items():
            if place not in hosted:
                with suppress(GalleryError):
                    found[key] = read_base(place, users[key].trust).config_file
            elif place in self._fetched:
                found[key] = self._fetched[place]
            elif index := _cache(place).read():
                found[key] = index.entries[0].config_file
        return found

    def _refresh(self, hosted: dict[str, Entry]) -> None:
        now = time.monotonic()
        ages = {place: _cache(place).age_seconds() for place in hosted}
        due = [
            place
            for place, age in ages.items()
            if age > MAX_AGE_SECONDS
            and self._tried.get(place, -RETRY_SECONDS) + RETRY_SECONDS <= now
        ]
        self._tried |= dict.fromkeys(due, now)

        def fetch(places: list[str]) -> None:
            for place in places:
                with suppress(GalleryError):
                    self._fetched[place] = config = read_base(
                        place, hosted[place].trust
                    ).config_file
                    _cache(place).write(b"", Index([Entry(name="base", config_file=config)], []))

        shares = filter(None, (due[n::NUM_THREADS] for n in range(NUM_THREADS)))
        threads = [Thread(target=fetch, args=(share,), daemon=True) for share in shares]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, now + WAIT_SECONDS - time.monotonic()))


def _cache(place: str) -> IndexCache:
    return IndexCache("base document", place)
