"""Runs the steps of an install for a name, a URI or an entry. Everything here blocks."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gallery.errors import GalleryError, UnknownEntry, explaining_file_errors
from gallery.install.bases import BaseConfigs
from gallery.install.builds import WEIGHTS_SHARE_OF_MEMORY as WEIGHTS_SHARE_OF_MEMORY
from gallery.install.builds import Build, best_build
from gallery.install.plan import HasBackend, InstallOptions, InstallPlan, plan_install
from gallery.ollama.store import OllamaStore
from gallery.progress import OnProgress
from gallery.sources.entry import Entry
from gallery.sources.galleries import Galleries
from gallery.store.disk import publish_text, sha256_of
from gallery.store.folder_configs import model_file, read_configs
from gallery.store.layout import NOT_UTF8, ModelPaths, flat_name, is_valid_name
from gallery.store.record import InstalledFile, InstallRecord, read_record, read_records
from gallery.store.removal import remove_superseded
from gallery.store.unfinished import SavedRequest, forget_queued, save_request
from gallery.store.workspace import locked_workspace
from gallery.transfer.read import parse_yaml
from gallery.transfer.trust import OPERATOR, TrustPolicy
from gallery.uris import is_image, is_uri, projector_name, without_password

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Installer:
    """Finds the entry that a reference means, chooses its variant, and installs it."""

    folder: Path
    galleries: Galleries
    has_backend: HasBackend
    memory_bytes: int = 0  # if unknown, a variant is not chosen for its size
    stores: Sequence[OllamaStore] = ()  # a file that one of them has is not downloaded
    needs: Callable[[str], str] = lambda _: ""  # what a backend of that name lacks here
    bases: BaseConfigs = field(default_factory=BaseConfigs, compare=False)

    def resolve(self, reference: str, trust: TrustPolicy = OPERATOR) -> Entry:
        """A gallery's entry, a hub repository or file, a file's URL, a config's, or an image."""
        if NOT_UTF8.search(reference):
            shown = without_password(reference)[:200]
            raise UnknownEntry(f"{shown!r} is not valid UTF-8. Convert it first.")
        if is_image(reference):
            from gallery.install.images import entry_for_image

            return entry_for_image(reference, trust, self.stores)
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
        install(build, self.folder, on_progress, choices, self.has_backend, self.stores)
        return choices.served_name(entry)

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

    def _best(self, entries: list[Entry]) -> Entry:
        builds = [self._build(plan_install(entries[0]))]
        for entry in entries[1:]:
            try:
                builds.append(self._build(plan_install(entry)))
            except GalleryError as error:
                log.warning(f"Passed over the variant {entry.name}. {error}")
        return best_build(builds, self.memory_bytes).entry

    def _build(self, plan: InstallPlan) -> Build:
        from gallery.install.fetch import download_bytes

        entry, size = plan.entry, plan.entry.size_bytes
        is_installable = not plan.backend or bool(self.has_backend(plan.backend))
        if is_installable and self.memory_bytes and not size:
            try:
                size = download_bytes(plan)
            except GalleryError as error:
                log.warning(f"Passed over the variant {entry.name}. {error}")
        return Build(entry, plan.backend, is_installable, self.needs(plan.backend), size)


def is_installed(name: str, folder: Path) -> bool:
    """Whether a gallery installed `name`, and its YAML and files are all still there."""
    if not is_valid_name(name):
        return False
    layout = ModelPaths(folder, name)
    with explaining_file_errors(folder):
        record = read_record(layout.record)
        return record is not None and layout.config.exists() and record.is_whole(folder)


def installed_entries(entries: Sequence[Entry], folder: Path) -> dict[str, str]:
    """The name that each of these has been installed under, by the entry's source."""
    with explaining_file_errors(folder):
        records = read_records(folder)
    names: dict[str, str] = {}
    for name, record in records.items():
        if source := record.source.lower():
            found = [entry for entry in entries if entry.source.lower() == source]
        else:  # LocalAI does not record it, so its files tell among the entries of that name
            found = [entry for entry in entries if flat_name(entry.name).lower() == name.lower()]
            uris = {file.uri for file in record.files or []}
            found.sort(key=lambda entry: uris.isdisjoint(file.uri for file in entry.files))
        if not (found and is_installed(name, folder)):
            continue
        if found[0].source not in names or name == flat_name(found[0].name):
            names[found[0].source] = name
    return names


def install(
    entry: Entry,
    folder: Path,
    on_progress: OnProgress,
    choices: InstallOptions | None = None,
    has_backend: HasBackend = lambda _: True,
    stores: Sequence[OllamaStore] = (),
) -> Path:
    """Make whatever is missing of the entry's files, and return its YAML.

    The stages are downloading, unpacking, converting and quantising. One more, waiting, means
    that another process is installing the same name. A total of 0 is unknown. Whatever
    `on_progress` raises stops the install, which can then be resumed.
    """
    choices = choices or InstallOptions()
    layout = ModelPaths(folder, choices.name_for(entry))

    request = SavedRequest.of(
        choices.overrides,
        reference=entry.source or entry.name,
        is_config=choices.is_config,
        name=choices.name or ("" if is_image(entry.source) else entry.served_as),
        variant=choices.variant,
        update=choices.update,
        files=[file.model_dump() for file in choices.files],
        trust=choices.trust,
    )

    def is_done() -> bool:
        _refuse_other_source(entry, layout)
        return not choices.change_the_model and is_installed(layout.name, folder)

    with explaining_file_errors(folder):
        if is_done() and not layout.workspace.exists():
            forget_queued(request, folder)
            return layout.config  # without writing, since the folder may be read-only
        plan = plan_install(entry, choices)
        plan.require_backend(has_backend)
        if entry.model_extra:
            log.warning(f"Ignored these keys of {entry.name}: {', '.join(entry.model_extra)}.")
        folder.mkdir(parents=True, exist_ok=True)
        with locked_workspace(layout.workspace, on_progress) as workspace:
            if not is_done():
                save_request(request, workspace)
                _install(plan, layout, workspace, choices.change_the_model, on_progress, stores)
        forget_queued(request, folder)
    return layout.config


def _install(
    plan: InstallPlan,
    layout: ModelPaths,
    workspace: Path,
    is_change: bool,
    on_progress: OnProgress,
    stores: Sequence[OllamaStore],
) -> None:
    earlier = read_record(layout.record)
    _refuse_clashes(plan, layout, earlier)
    if earlier and earlier.config_file and earlier.is_whole(layout.folder) and not is_change:
        publish_text(earlier.config_file, layout.config, workspace)
        return

    is_change = is_change or (earlier is not None and _is_superseded(earlier, plan, layout.folder))

    # httpx is slow to import, and most starts install nothing.
    from gallery.install.publish import publish_install
    from gallery.install.stage import Stager

    own = earlier.files_by_name if earlier else {}
    records = read_records(layout.folder).values()
    known = {name: file for record in records for name, file in record.files_by_name.items()}
    if earlier or not layout.config.exists():  # a YAML of the user's own has chosen the path
        plan = _with_projector_apart(plan, layout.folder, own, known)
    stager = Stager(layout.folder, workspace, own, known, on_progress, stores)
    staged = stager.prepare(plan)
    plan = plan.completed_by([file.filename for file in staged])
    publish_install(plan, layout, stager, staged, earlier, is_change=is_change)
    remove_superseded(layout, workspace)


def _with_projector_apart(
    plan: InstallPlan,
    folder: Path,
    own: Mapping[str, InstalledFile],
    known: Mapping[str, InstalledFile],
) -> InstallPlan:
    """Several of LocalAI's entries give different projectors one path. The later one moves."""
    name = plan.projector_file
    item = next((item for item in plan.downloads if item.file.filename == name), None)
    if item is None or name in own:
        return plan
    file, apart = item.file, projector_name(item.file.uri)
    if other := known.get(name):
        is_taken = (
            other.sha256 != file.sha256 if file.sha256 else other.uri != without_password(file.uri)
        )
    else:
        is_taken = (folder / name).is_file() and sha256_of(folder / name) != file.sha256
    if not (is_taken or apart in own):
        return plan
    moved = replace(item, file=file.model_copy(update={"filename": apart}))
    downloads = [moved if each is item else each for each in plan.downloads]
    return replace(plan, config=plan.config | {"mmproj": apart}, downloads=downloads)


def _is_superseded(earlier: InstallRecord, plan: InstallPlan, folder: Path) -> bool:
    """The model's file is lost, and the entry has since moved on to another."""
    lost = model_file(parse_yaml(earlier.config_file or "{}", plan.name).data)
    planned = {plan.model_file, *(item.file.filename for item in plan.downloads)}
    if not lost or lost not in earlier.checksums or lost in planned or (folder / lost).exists():
        return False
    log.warning(f"{lost} is missing, and {plan.name} now uses {plan.model_file} in its place.")
    return True


def _refuse_other_source(entry: Entry, layout: ModelPaths) -> None:
    record = read_record(layout.record)
    source = record and record.podium and record.podium.source
    if source and entry.source and source.lower() != entry.source.lower():
        raise GalleryError(
            f"{layout.name} was installed from {source}, not {entry.source}. Choose another "
            f"name, or run `podium models remove {layout.name}` first."
        )


def _refuse_clashes(plan: InstallPlan, layout: ModelPaths, record: InstallRecord | None) -> None:
    if record and record.podium is None:
        raise GalleryError(
            f"LocalAI installed {layout.name} here, and Podium will not change its files. "
            f"Run `podium models remove {layout.name}` first."
        )
    for config in read_configs(layout.folder):
        model = config.model(plan.config["name"])
        if config.path != layout.config:
            clashes = model is not None
        else:
            # A YAML of the user's own that only lacks the weights is kept, and gets them.
            clashes = record is None and model_file(model) != plan.model_file
        if clashes:
            raise GalleryError(
                f"{config.path} is yours, and takes the name {layout.name}. "
                "Rename that model and its file, or install under another name."
            )
