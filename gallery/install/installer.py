"""Installing by whatever name a person or a request gives. Everything here blocks."""

import logging
from dataclasses import dataclass
from pathlib import Path

from gallery.errors import GalleryError, UnknownEntry, explaining_file_errors
from gallery.install.plan import HasBackend, InstallOptions, InstallPlan, plan_install
from gallery.install.publish import install, is_installed
from gallery.progress import OnProgress
from gallery.sources.entry import Entry
from gallery.sources.galleries import Galleries
from gallery.store.layout import ModelPaths
from gallery.store.record import read_record, read_records
from gallery.transfer.trust import OPERATOR, TrustPolicy
from gallery.uris import is_uri, without_password

log = logging.getLogger(__name__)

WEIGHTS_SHARE_OF_MEMORY = 0.75  # the rest is for the context and for other programs


@dataclass(frozen=True)
class Installer:
    folder: Path
    galleries: Galleries
    has_backend: HasBackend
    memory_bytes: int = 0  # if unknown, a variant is not chosen for its size

    def resolve(self, reference: str, trust: TrustPolicy = OPERATOR) -> Entry:
        """A gallery's entry, a hub repository or file, a file's URL, or a config's."""
        if not (is_uri(reference) or reference.lower().endswith((".yaml", ".yml"))):
            try:
                return self.galleries.find(reference)
            except UnknownEntry:
                if "/" not in reference:
                    raise

        from gallery.install.resolve import entry_for  # httpx is slow to import

        return entry_for(reference, trust)

    def installed_as(self, reference: str) -> str | None:
        """The name of a whole install that was made from this reference. It needs no network."""
        source = without_password(reference).lower()
        with explaining_file_errors(self.folder):
            records = read_records(self.folder)
        for name, record in records.items():
            is_it = record.podium and (record.podium.source or "").lower() == source
            if is_it and is_installed(name, self.folder):
                return name
        return None

    def install(
        self, model: str | Entry, on_progress: OnProgress, choices: InstallOptions | None = None
    ) -> str:
        """Returns the name that the model is served under."""
        choices = choices or InstallOptions()
        entry = self.resolve(model, choices.trust) if isinstance(model, str) else model
        layout = ModelPaths(self.folder, choices.name_for(entry))
        with explaining_file_errors(self.folder):
            record = read_record(layout.record)
        # An install that is repaired or changed keeps its build.
        earlier = record.podium.variant or entry.name if record and record.podium else ""
        build = self.choose_build(entry, choices.variant or (earlier if entry.variants else ""))
        install(build, self.folder, on_progress, choices, self.has_backend)
        return layout.name

    def choose_build(self, entry: Entry, variant: str = "") -> Entry:
        """The entry, or one of its variants under the entry's name."""
        builds = [entry, *self.galleries.variants_of(entry)]
        if variant:
            chosen = next((b for b in builds if b.name.lower() == variant.lower()), None)
            if chosen is None:
                names = ", ".join(build.name for build in builds)
                raise UnknownEntry(f"{entry.name} has no variant {variant!r}. It has {names}.")
        else:
            chosen = self._best(builds) if len(builds) > 1 else entry
        if chosen is entry:
            return entry
        kept = {"name": entry.name, "source": entry.source, "variant": chosen.name}
        return chosen.model_copy(update=kept)

    def _best(self, builds: list[Entry]) -> Entry:
        """Of those that run here and fit, the largest on the entry's own backend if any is."""
        from gallery.install.fetch import download_bytes

        own = plan_install(builds[0])
        runnable: list[InstallPlan] = []
        fitting: list[tuple[bool, int, Entry]] = []
        for build in builds:
            try:
                plan = own if build is builds[0] else plan_install(build)
                if plan.backend and not self.has_backend(plan.backend):
                    continue
                runnable.append(plan)
                size = self.memory_bytes and (build.size_bytes or download_bytes(plan))
            except GalleryError as error:
                log.warning(f"Passed over the variant {build.name}. {error}")
                continue
            if 0 < size <= self.memory_bytes * WEIGHTS_SHARE_OF_MEMORY:
                fitting.append((plan.backend == own.backend, size, build))
        if fitting:
            return max(fitting, key=lambda candidate: candidate[:2])[2]
        return runnable[0].entry if runnable else builds[0]
