"""Chooses among an entry's builds. An install and a listing both ask here, so they agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from gallery.sources.entry import Entry

WEIGHTS_SHARE_OF_MEMORY = 0.75  # the rest is for the context and for other programs


@dataclass(frozen=True)
class Build:
    entry: Entry
    backend: str
    is_installable: bool  # this Podium knows its backend
    needs: str  # what to add before it can run, if anything
    size_bytes: int  # 0 if unknown

    def fits(self, memory_bytes: int) -> bool | None:
        if not (self.size_bytes and memory_bytes):
            return None
        return self.size_bytes <= memory_bytes * WEIGHTS_SHARE_OF_MEMORY


def best_build(builds: Sequence[Build], memory_bytes: int) -> Build:
    """Of those that run here and fit, the largest on the backend of the first, if any is."""
    installable = [build for build in builds if build.is_installable]
    usable = [build for build in installable if not build.needs] or installable or builds
    fitting = [build for build in usable if build.is_installable and build.fits(memory_bytes)]
    return max(
        fitting,
        key=lambda build: (build.backend == builds[0].backend, build.size_bytes),
        default=usable[0],
    )
