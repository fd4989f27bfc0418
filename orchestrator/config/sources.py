"""The models that one file gives: a YAML, or a model file that has none."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from backends.registry import BackendEntry
from gallery.importer.kept import KeptImport
from gallery.store.reference_voice import written_voices
from gallery.uris import is_image
from gallery.yaml_reader import YamlDocument, YamlError, load_yaml, resolve
from orchestrator.config.downloads import ModelDownload, resolve_uris
from orchestrator.config.files import UnreadableTemplate, WatchedFiles, cannot_read
from orchestrator.config.gptq import with_gptq_backend, with_import
from orchestrator.config.parse import key_lines, model_entries, named_files, parse_config
from orchestrator.config.reference_voice import ReferenceVoice, find_voice
from orchestrator.config.schema.model import ModelConfig
from orchestrator.config.templates import TEMPLATE_KEYS, TemplateTexts, template_text
from orchestrator.config.unused import Key
from orchestrator.errors import BrokenConfig, PodiumError
from orchestrator.location import FileLocation
from orchestrator.notice import Notice

_NAME_LINE = re.compile(r"^(?:- | {2})?(name:.*)", re.MULTILINE)
_MAX_SCANNED_BYTES = 1_000_000


@dataclass(frozen=True)
class Model:
    """One servable model."""

    name: str
    config: ModelConfig = field(hash=False)
    file: Path | None  # its YAML; None for a loose model file
    location: str  # an absolute path if the model is on disk, else `parameters.model` as written
    folder: Path  # the models folder, absolute
    templates: TemplateTexts
    notices: tuple[Notice, ...]
    lines: Mapping[tuple[str, ...], int] = field(default_factory=dict, hash=False, repr=False)
    # Its YAML as plain data, for backends that read keys which Podium does not.
    raw: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    # The files to fetch into `folder` before a load. `config` holds their names, not their URIs.
    downloads: tuple[ModelDownload, ...] = ()
    manifest: Path | None = None  # of a model in an Ollama store, which has no YAML
    manifest_digest: str = ""
    # The kind of layer that sets a key, in that manifest or in the image that the YAML names.
    layers: Mapping[tuple[str, ...], str] = field(default_factory=dict, hash=False, repr=False)
    reference_voice: ReferenceVoice | None = None
    imported: KeptImport | None = None  # of a GPTQ folder, whose GGUF is then the `location`

    @property
    def source(self) -> str:
        """The location as the user knows it."""
        return str(self.imported.source) if self.imported else self.location

    def where(self, *key: str | int) -> str:
        """Where a key is set, or would be, in words that can follow "in"."""
        if layer := self._layer_of(key):
            return f"the {layer} layer of {self.manifest or self.raw['parameters']['model']}"
        return str(self.locate(*key) or f"a new YAML file for {self.name!r} in {self.folder}")

    def locate(self, *key: str | int) -> FileLocation | None:
        """The line of a key, or of its nearest parent. None if the model has no YAML."""
        if self.file is None:
            return FileLocation(str(self.manifest)) if self._layer_of(key) else None
        path = tuple(map(str, key))
        while path and path not in self.lines:
            path = path[:-1]
        return FileLocation(str(self.file), self.lines.get(path, 1))

    def _layer_of(self, key: tuple[str | int, ...]) -> str | None:
        return self.layers.get(tuple(step for step in key if isinstance(step, str)))


@dataclass(frozen=True)
class BrokenModel:
    """Stands in for a model that cannot be served, so that a request for it is told why."""

    name: str
    problem: str
    name_is_guessed: bool = False
    location: FileLocation | None = None
    refusal: type[PodiumError] = BrokenConfig


@dataclass
class ModelSource:
    entries: list[Model | BrokenModel] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    named_files: set[str] = field(default_factory=set)
    files: WatchedFiles = field(default_factory=WatchedFiles)
    problem_locations: dict[str, FileLocation | None] = field(default_factory=dict)

    def note_problems(self) -> None:
        """They outlast the broken entries, which the last good ones may replace."""
        broken = [entry for entry in self.entries if isinstance(entry, BrokenModel)]
        self.problems = [entry.problem for entry in broken]
        self.problem_locations = {entry.problem: entry.location for entry in broken}


def read_yaml_source(
    path: Path, folder: Path, attached: Sequence[BackendEntry] = ()
) -> ModelSource:
    """The files that it names are in `folder`, wherever it is itself."""
    source = ModelSource()
    try:
        document = source.files.yaml(path)
    except OSError as error:
        place = FileLocation(str(path), 1)
        source.entries.append(_broken(None, path, f"{place}: {cannot_read(path, error)}", place))
    except YamlError as error:
        place, names = FileLocation(error.origin, error.line), _names_in_broken_file(path) or [""]
        source.entries += [_broken(name, path, str(error), place) for name in names]
    else:
        for at, data in model_entries(document):
            source.named_files.update(named_files(data))
            try:
                model = _configured_model(path, folder, document, at, data, source.files, attached)
                source.entries.append(with_import(model, source.files, attached))
                if model.reference_voice:  # its YAML may give an absolute path
                    source.named_files.add(model.reference_voice.name)
            except BrokenConfig as error:
                name = data.get("name") if isinstance(data, dict) else None
                source.entries.append(_broken(name, path, error.message, error.location))
    return source


def read_loose_source(path: Path, folder: Path) -> ModelSource:
    source = ModelSource()
    try:
        implicit = source.files.template(Path(f"{path}.tmpl")) or ""
    except UnreadableTemplate as error:
        place = FileLocation(f"{path}.tmpl", 1)
        source.entries.append(BrokenModel(path.name, f"{place}: {error}", location=place))
    else:
        config, templates = ModelConfig(name=path.name), TemplateTexts(implicit=implicit)
        location = str(path.absolute())
        model = Model(path.name, config, None, location, folder.absolute(), templates, ())
        source.entries.append(with_import(model, source.files, ()))
    return source


def _configured_model(
    path: Path,
    folder: Path,
    document: YamlDocument,
    at: Key,
    data: Any,
    files: WatchedFiles,
    attached: Sequence[BackendEntry],
) -> Model:
    config, notices = parse_config(document, at, data)
    layers: dict[tuple[str, ...], str] = {}
    if is_image(config.parameters.model):
        from orchestrator.config.images import with_image_settings  # slow to import

        config, layers = with_image_settings(config, data, folder, files)
    config = with_gptq_backend(config, folder, files, attached)
    config, downloads = resolve_uris(config, folder, files)
    written = config.parameters.model
    key = ("parameters", "model")
    try:
        texts = {"implicit": files.template(folder / f"{written}.tmpl") or ""}
        for name in TEMPLATE_KEYS:
            key = ("template", name)
            texts[name] = template_text(name, getattr(config.template, name), folder, files)
    except UnreadableTemplate as error:
        place = FileLocation(str(path), document.line(*at, *key))
        raise BrokenConfig(f"{place}: {error}", location=place) from None
    voice = None
    if voices := written_voices(data):
        voice_key, value = next(iter(voices.items()))
        fetched = (download.filename for download in downloads)
        try:
            voice = ReferenceVoice(voice_key, find_voice(value, written, folder, fetched, files))
        except ValueError as error:
            place = FileLocation(str(path), document.line(*at, *voice_key))
            raise BrokenConfig(f"{place}: {'.'.join(voice_key)} {error}.", location=place) from None
    weights = folder.absolute() / written
    is_fetched = any(download.filename == written for download in downloads)
    return Model(
        name=config.name,
        config=config,
        file=path,
        location=str(weights) if is_fetched or files.exists(weights) else written,
        folder=folder.absolute(),
        templates=TemplateTexts(**texts),
        notices=tuple(notices),
        lines=key_lines(document, at, data),
        raw=resolve(data),
        downloads=downloads,
        layers=layers,
        reference_voice=voice,
    )


def _broken(name: Any, path: Path, problem: str, location: FileLocation | None) -> BrokenModel:
    if name and isinstance(name, str):
        return BrokenModel(str(name), problem, location=location)
    return BrokenModel(path.stem, problem, name_is_guessed=True, location=location)


def _names_in_broken_file(path: Path) -> list[Any]:
    """The names in a file that does not parse, from those `name:` lines that do."""
    names = []
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in _NAME_LINE.findall(file.read(_MAX_SCANNED_BYTES)):
            with suppress(YamlError):
                data = load_yaml(line, str(path)).data
                names.append(data.get("name") if isinstance(data, dict) else None)
    return names
