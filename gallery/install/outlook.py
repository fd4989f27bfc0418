"""What an install of each entry would come to, for a listing. No file's host is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from gallery.install.builds import Build, best_build
from gallery.install.plan import merge
from gallery.sources.entry import Entry
from gallery.sources.kinds import kinds_of

if TYPE_CHECKING:
    from gallery.install.installer import Installer

UNREAD_BASE = "its base document, which cannot be read"


@dataclass(frozen=True)
class Outlook:
    needs: str  # what to add before it can run here, if anything
    size_bytes: int  # of the build that would be installed; 0 if unknown
    fits: bool | None  # None if its size is unknown
    kinds: list[str]

    @property
    def runs_here(self) -> bool:
        return not self.needs and self.fits is True


def outlooks(
    installer: "Installer", shown: Sequence[Entry], every: Sequence[Entry]
) -> list[Outlook]:
    """`every` holds the variants of those that are shown."""
    by_name = {(entry.gallery, entry.name.lower()): entry for entry in every}

    def family(entry: Entry) -> list[Entry]:
        names = [(entry.gallery, variant.model.lower()) for variant in entry.variants]
        return [entry, *(by_name[name] for name in names if name in by_name)]

    families = list(map(family, shown))
    bases = installer.bases.of(entry for some in families for entry in some)
    has_backend, needs = cache(installer.has_backend), cache(installer.needs)  # they read the disk

    def config_of(entry: Entry) -> dict[str, object] | None:
        base = bases.get((entry.location, entry.url)) if entry.url else entry.config_file
        is_unknown = base is None and not entry.overrides.get("backend")
        return None if is_unknown else merge(base or {}, entry.overrides)

    def build_of(entry: Entry) -> Build:
        if (config := config_of(entry)) is None:
            return Build(entry, "", False, UNREAD_BASE, entry.size_bytes)
        backend = str(config.get("backend") or "")
        is_installable = not backend or bool(has_backend(backend))
        return Build(entry, backend, is_installable, needs(backend), entry.size_bytes)

    def outlook(entries: list[Entry]) -> Outlook:
        builds = list(map(build_of, entries))
        best = best_build(builds, installer.memory_bytes)
        fits = best.fits(installer.memory_bytes)
        # An install asks the hosts for the sizes that are missing, and may find one that fits.
        if fits is False and any(not (build.needs or build.size_bytes) for build in builds):
            fits = None
        kinds = kinds_of(entries[0], config_of(best.entry) or {})
        return Outlook(best.needs, best.size_bytes, fits, kinds)

    return list(map(outlook, families))
