"""Every model that the server can be asked for, kept in step with the models folder."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backends.registry import BackendEntry
from gallery.ollama_names import name_key
from orchestrator.config.downloads import ModelDownload, are_one_file
from orchestrator.config.files import cannot_read, is_passing
from orchestrator.config.last_good import keep_last_good
from orchestrator.config.listing import is_listed, is_projector_file, is_yaml, may_be_model
from orchestrator.config.sources import (
    BrokenModel,
    Model,
    ModelSource,
    read_loose_source,
    read_yaml_source,
)
from orchestrator.config.templates import TemplateTexts
from orchestrator.errors import ModelDisabled, UnknownModel
from orchestrator.location import FileLocation, escaped, is_utf8

if TYPE_CHECKING:  # most servers have no store, and all should start quickly
    from gallery.ollama.store import OllamaStore

__all__ = ["Catalog", "Model", "TemplateTexts"]

MAX_NAMES_IN_ERROR = 50

log = logging.getLogger("podium.config")


@dataclass
class _Scan:
    """The outcome of one refresh."""

    sources: dict[Path, ModelSource] = field(default_factory=dict)
    entries: dict[str, Model | BrokenModel] = field(default_factory=dict)
    unlisted: set[str] = field(default_factory=set)
    duplicate_names: set[str] = field(default_factory=set)
    problems: dict[str, FileLocation | None] = field(default_factory=dict)
    aliases: dict[str, list[Model]] = field(default_factory=dict)  # by the name they stand for
    loose_projectors: list[Path] = field(default_factory=list)
    stored: dict[str, Path] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)  # each name, by its `name_key`

    def spelled(self, name: str) -> str:
        """The name as its model has it. As in Ollama, case and `:latest` make no difference."""
        return name if name in self.entries else self.spellings.get(name_key(name), name)

    def note_spellings(self) -> None:
        for name in sorted(self.entries, key=lambda name: name in self.unlisted):
            self.spellings.setdefault(name_key(name), name)

    def add_unlisted(self, name: str, entry: Model | BrokenModel) -> None:
        if name not in self.entries:
            self.entries[name] = entry
            self.unlisted.add(name)

    def add_or_replace(self, entry: Model | BrokenModel) -> None:
        earlier = self.entries.get(entry.name)
        if isinstance(earlier, Model) and isinstance(entry, Model):
            problem = (
                f"{_origin(earlier)}: This model is not served, because {_origin(entry)} "
                f"is also called {entry.name!r}. Rename one of them."
            )
            self.problems[problem] = earlier.locate("name")
            self.duplicate_names.add(entry.name)
        self.entries[entry.name] = entry

    def refuse(self, model: Model, key: tuple[str, ...], cause: str) -> None:
        problem, place = f"{model.where(*key)}: {cause}", model.locate(*key)
        self.problems[problem] = place
        self.entries[model.name] = BrokenModel(model.name, problem, location=place)

    def add_file_names(self) -> None:
        """LocalAI's users name a model by its file, and a voice nearly always. Its YAML holds."""
        for _, model in sorted(self.entries.items()):
            if not isinstance(model, Model) or model.config.alias or model.config.disabled:
                continue
            if model.file and Path(model.location).is_absolute():
                self.add_unlisted(str(Path(model.config.parameters.model)), model)

    def link_aliases(self) -> None:
        models = {name: entry for name, entry in self.entries.items() if isinstance(entry, Model)}
        for name, alias in models.items():
            if not alias.config.alias:
                continue
            wanted = self.spelled(alias.config.alias)
            target = models.get(wanted)
            if wanted not in self.entries or (target and target.config.alias):
                cause = "is an alias too" if target else "is not a model here"
                problem = f"alias names {wanted!r}, which {cause}. Give the name of a model."
                self.refuse(alias, ("alias",), problem)
            elif target and not target.config.disabled:
                self.entries[name] = replace(alias, location=target.location)
                self.aliases.setdefault(target.name, []).append(alias)
            else:
                self.unlisted.add(name)

    def refuse_clashing_downloads(self) -> None:
        """Of two downloads to one file, the first would serve as both models."""
        fetchers: dict[str, dict[Model, ModelDownload]] = {}
        for model in self.entries.values():
            if isinstance(model, Model):
                for file in model.downloads:
                    if file.filename == model.config.parameters.model:
                        fetchers.setdefault(file.filename, {})[model] = file
        for filename, users in fetchers.items():
            for model in () if are_one_file(users.values()) else users:
                problem = (
                    f"{' and '.join(m.name for m in users)} "
                    f"fetch different files as {filename}. Give each its own filename under "
                    "download_files, or the same sha256 if they are one file."
                )
                self.refuse(model, ("parameters", "model"), problem)

    def messages_to_log(self) -> dict[str, None]:
        """The problems, and the aliases' own warnings: a reply carries only its target's."""
        notices = (n for some in self.aliases.values() for alias in some for n in alias.notices)
        return dict.fromkeys([*self.problems, *(notice.message for notice in notices)])


class Catalog:
    """Scans when it is made and on `refresh`. Look-ups touch no file and are safe meanwhile.

    `extra_files` are model files outside the folder. Each also answers to its name's stem.
    `config_file` is one more YAML, which may be anywhere and wins over the folder's.
    The models of Ollama's `stores` are served too, but for those whose names are taken.
    A GPTQ folder is imported, unless its YAML names one of the `attached` backends.
    """

    def __init__(
        self,
        folder: Path,
        extra_files: Sequence[Path] = (),
        config_file: Path | None = None,
        stores: Sequence["OllamaStore"] = (),
        attached: Sequence[BackendEntry] = (),
    ) -> None:
        self._attached = attached
        self.stores = tuple(stores)
        self.folder = folder
        self._config_file = config_file
        self.problems: list[str] = []
        self._extra_files = list(dict.fromkeys(path.absolute() for path in extra_files))
        self._scan = _Scan()
        self._refreshing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Reread what has changed. A model that has not stays the same object.

        So does every model while the folder cannot be listed.
        """
        with self._refreshing:
            try:
                scan = self._read(self._list_folder())
            except OSError as error:
                scan = self._scan if self._scan.sources else self._read([])
                problems = {**scan.problems, cannot_read(self.folder, error): None}
                scan = replace(scan, problems=problems)
            already_logged = self._scan.messages_to_log()
            for message in scan.messages_to_log():
                if message not in already_logged:
                    log.warning("%s", message)
            self._scan, self.problems = scan, list(map(escaped, scan.problems))

    @property
    def problem_locations(self) -> Mapping[str, FileLocation | None]:
        """Each of `problems`, with the line that it is about."""
        return self._scan.problems

    @property
    def duplicate_names(self) -> set[str]:
        return self._scan.duplicate_names

    @property
    def loose_projectors(self) -> Sequence[Path]:
        """Those at the top of the folder that no YAML names."""
        return self._scan.loose_projectors

    @property
    def stored(self) -> Mapping[str, Path]:
        """The manifest of each model that comes from a store, be it sound or not."""
        return self._scan.stored

    def spelled(self, name: str) -> str:
        """The name as it is listed. Unlike `get`, it does not follow an alias."""
        return self._scan.spelled(name)

    def manifest_of(self, name: str) -> Path | None:
        scan = self._scan
        return scan.stored.get(scan.spelled(name))

    def models(self) -> list[Model]:
        """The models to list, by name, aliases too. Disabled and broken ones are left out."""
        scan = self._scan
        return [
            entry
            for name, entry in sorted(scan.entries.items())
            if isinstance(entry, Model) and not entry.config.disabled and name not in scan.unlisted
        ]

    def get(self, name: str) -> Model:
        """For an alias, the model that it stands for.

        A name is only compared with those found by the scan, so it cannot leave the folder.
        """
        scan = self._scan
        entry = scan.entries.get(scan.spelled(name))
        if entry is None:
            raise UnknownModel(self._describe_unknown(name), param="model")
        if isinstance(entry, BrokenModel):
            raise entry.refusal(entry.problem, location=entry.location)
        if entry.config.disabled:
            raise ModelDisabled(
                f"The model {name!r} is disabled. Remove `disabled` in {entry.where('disabled')}.",
                param="model",
            )
        return self.get(entry.config.alias) if entry.config.alias else entry

    def is_stale(self, model: Model) -> bool:
        """Whether one of its own files, or of its aliases', has changed since the last refresh."""
        scan = self._scan
        models = [model, *scan.aliases.get(model.name, ())]
        paths = (each.file or each.manifest or Path(each.source) for each in models)
        sources = (scan.sources.get(path) for path in paths)
        return any(source and source.files.changed() for source in sources)

    def _read(self, paths: list[Path]) -> _Scan:
        scan = _Scan()
        self._add_configured(scan, paths)
        self._add_extra(scan)
        self._add_loose(scan, paths)
        scan.refuse_clashing_downloads()
        scan.add_file_names()
        scan.note_spellings()
        for store in self.stores:
            self._add_stored(scan, store)
        scan.link_aliases()
        return scan

    def _list_folder(self) -> list[Path]:
        try:
            return sorted(self.folder.iterdir(), key=lambda path: path.name)
        except FileNotFoundError:
            return []  # the first install creates it

    def _add_configured(self, scan: _Scan, paths: list[Path]) -> None:
        files = [path for path in paths if is_yaml(path.name)]
        if extra := self._config_file:
            files = [path for path in files if not _is_true(partial(path.samefile, extra))] + [
                extra
            ]
        for path in files:
            # A dangling link is read, so that it is reported; a pipe would block for ever.
            if _is_true(path.is_file) or not _is_true(path.exists):
                read = partial(read_yaml_source, folder=self.folder, attached=self._attached)
                for entry in self._entries(scan, path, read):
                    if isinstance(entry, BrokenModel) and entry.name_is_guessed:
                        scan.entries.setdefault(entry.name, entry)
                    else:
                        scan.add_or_replace(entry)
            elif path == self._config_file:
                place = FileLocation(str(path), 1)
                scan.problems[f"{place}: This is not a file. Name a YAML file of models."] = place

    def _add_extra(self, scan: _Scan) -> None:
        for path in self._extra_files:
            configured = scan.entries.get(path.name)
            if not (isinstance(configured, Model) and configured.source == str(path)):
                scan.add_or_replace(self._loose_entry(scan, path))
        for path in self._extra_files:
            scan.add_unlisted(path.stem, scan.entries[path.name])

    def _add_loose(self, scan: _Scan, paths: list[Path]) -> None:
        taken = set(scan.entries).union(*(source.named_files for source in scan.sources.values()))
        taken -= _spare_voices(scan)
        scan.loose_projectors = [
            path for path in paths if path.name not in taken and is_projector_file(path.name)
        ]
        for path in paths:
            if path.name in taken or not may_be_model(path.name):
                continue
            was_model = path in self._scan.sources
            is_file = _is_true(path.is_file, if_unknown=was_model)
            if is_file and is_listed(path.name):
                scan.entries[path.name] = self._loose_entry(scan, path)
            elif is_file or _is_true((path / "config.json").is_file, if_unknown=was_model):
                entry = self._loose_entry(scan, path)
                if isinstance(entry, Model) and entry.imported:
                    scan.entries[path.name] = entry
                else:
                    scan.add_unlisted(path.name, entry)

    def _add_stored(self, scan: _Scan, store: "OllamaStore") -> None:
        from orchestrator.config.ollama_models import read_manifest_source, store_faults

        scan.problems |= dict.fromkeys(store_faults(store), FileLocation(str(store.root)))
        for name, path in store.manifests():
            if scan.spellings.setdefault(name_key(str(name)), str(name)) not in scan.entries:
                read = partial(read_manifest_source, name=name, store=store, folder=self.folder)
                scan.entries[str(name)] = self._entries(scan, path, read, keeps_last_good=False)[0]
                scan.stored[str(name)] = path

    def _loose_entry(self, scan: _Scan, path: Path) -> Model | BrokenModel:
        return self._entries(scan, path, partial(read_loose_source, folder=self.folder))[0]

    def _entries(
        self,
        scan: _Scan,
        path: Path,
        read: Callable[[Path], ModelSource],
        *,
        keeps_last_good: bool = True,
    ) -> list[Model | BrokenModel]:
        source = self._scan.sources.get(path)
        if source is None or source.files.changed():
            earlier, source = source, read(path)
            source.entries = [_unless_misnamed(entry) for entry in source.entries]
            source.note_problems()
            if earlier and source.files.interrupted:
                source = earlier  # it still counts as changed, so the next scan tries again
            elif earlier:
                if keeps_last_good:
                    keep_last_good(source, earlier)
                before = {entry: entry for entry in earlier.entries}
                source.entries = [before.get(entry, entry) for entry in source.entries]
        scan.sources[path] = source
        scan.problems |= source.problem_locations
        return source.entries

    def _describe_unknown(self, name: str) -> str:
        names = [model.name for model in self.models()]
        message = f"There is no model called {name[:200]!r}."
        if names:
            message += f" The models are: {', '.join(names[:MAX_NAMES_IN_ERROR])}"
            more = len(names) - MAX_NAMES_IN_ERROR
            message += f" and {more} more that /v1/models lists." if more > 0 else "."
        else:
            message += f" Add one to {self.folder}, or run `podium models install`."
        manifests = tuple(f"{path}: " for path in self.stored.values())  # their names are known
        if suspects := [one for one in self.problems if not one.startswith(manifests)]:
            message += f" It may be in a file that has a problem, such as {suspects[0]}"
        return message


def _origin(model: Model) -> str:
    return model.where("name") if model.file else model.source


def _unless_misnamed(entry: Model | BrokenModel) -> Model | BrokenModel:
    """Clients get a model's name as text, and workers its paths."""
    if isinstance(entry, Model):
        for text in (str(entry.folder), entry.location, entry.name):
            if not is_utf8(text):
                place = entry.locate("name") or FileLocation(entry.location)
                problem = f"{place}: {text!r} is not valid UTF-8. Rename the file or folder."
                return BrokenModel(entry.name, problem, location=place)
    return entry


def _spare_voices(scan: _Scan) -> set[str]:
    """Those that a YAML downloads, but does not serve."""
    models = [entry for entry in scan.entries.values() if isinstance(entry, Model)]
    fetched = {file.filename for model in models for file in model.downloads}
    served = {Path(model.location).name for model in models}
    return {name for name in fetched - served - set(scan.entries) if name.endswith(".onnx")}


def _is_true(check: Callable[[], bool], *, if_unknown: bool = False) -> bool:
    """Path's checks raise for what may not be entered, such as a volume's `lost+found`."""
    try:
        return check()
    except OSError as error:
        return if_unknown and is_passing(error)
