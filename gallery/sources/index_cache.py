"""Parsed indexes, kept as JSON, which is read many times faster than YAML."""

import hashlib
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gallery.sources.entry import Entry
from gallery.sources.index import Index
from gallery.store.disk import user_cache
from gallery.yaml_reader import PlainScalar

log = logging.getLogger(__name__)

FORMAT = 1


class _Stored(BaseModel):
    digest: str
    entries: list[Entry]
    problems: list[str]


class IndexCache:
    """The cached index of one gallery. Losing it costs only time."""

    def __init__(self, *identity: str) -> None:
        key = hashlib.sha256(ascii((FORMAT, identity)).encode()).hexdigest()[:32]
        self._path = user_cache() / "galleries" / f"{key}.json"

    def age_seconds(self) -> float:
        try:
            return abs(time.time() - self._path.stat().st_mtime)
        except OSError:
            return float("inf")

    def read(self, content: bytes | None = None) -> Index | None:
        """With `content`, only an index that was parsed from the same bytes will do."""
        try:
            stored = _Stored.model_validate_json(self._path.read_bytes())
            if content is not None:
                if stored.digest != _digest(content):
                    return None
                self._path.touch()
        except (OSError, ValidationError):
            return None
        return Index([_recode(entry, _unmark) for entry in stored.entries], stored.problems)

    def write(self, content: bytes, index: Index) -> None:
        entries = [_recode(entry, _mark) for entry in index.entries]
        stored = _Stored(digest=_digest(content), entries=entries, problems=index.problems)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as draft:
                draft.write(stored.model_dump_json(exclude_defaults=True).encode())
            Path(draft.name).replace(self._path)
        except OSError as error:
            log.warning(f"Cannot keep an index ({error}). Set XDG_CACHE_HOME to a writable folder.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


# JSON would forget which values were quoted, and so whether `no` is a word. A first letter says.
def _mark(text: str) -> str:
    return ("p" if isinstance(text, PlainScalar) else "q") + text


def _unmark(text: str) -> str:
    return PlainScalar(text[1:]) if text[0] == "p" else text[1:]


def _recode(entry: Entry, recode_text: Callable[[str], str]) -> Entry:
    def walk(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: walk(value) for key, value in data.items()}
        if isinstance(data, list):
            return [walk(item) for item in data]
        return recode_text(data) if isinstance(data, str) else data

    return entry.model_copy(
        update={"overrides": walk(entry.overrides), "config_file": walk(entry.config_file)}
    )
