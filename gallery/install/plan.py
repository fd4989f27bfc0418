"""Step 2, plan: work out an entry's model YAML and its list of files. Nothing is written here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gallery.documents import validate
from gallery.errors import GalleryError, MissingBackend
from gallery.sources.entry import (
    Artifact,
    BaseConfig,
    Entry,
    GalleryDocument,
    GalleryFile,
    TemplateFile,
)
from gallery.store.layout import check_filename, flat_name
from gallery.transfer.read import parse_yaml, read_bytes
from gallery.transfer.trust import OPERATOR, TrustPolicy
from gallery.uris import (
    filename_of,
    github_path,
    hub_repository,
    is_uri,
    local_path,
    projector_beside,
    projector_name,
    relative_to,
    shards_of,
)
from gallery.yaml_reader import dump_yaml

HasBackend = Callable[[str], object]

_BASE_KEYS = {"config_file", "files", "prompt_templates"}
_DISPLAY_KEYS = {"name", "description", "license", "urls", "icon"}


@dataclass(frozen=True)
class InstallOptions:
    """The user's changes to an entry, and the trust policy for the URLs in them."""

    name: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)
    files: Sequence[GalleryFile] = ()
    variant: str = ""
    trust: TrustPolicy = OPERATOR
    update: bool = False  # an earlier install takes the entry as it is now
    is_config: bool = False  # the reference is a config's URL, whatever it ends in

    @property
    def change_the_model(self) -> bool:
        return bool(self.overrides or self.files or self.variant or self.update)

    def name_for(self, entry: Entry) -> str:
        return flat_name(self.name or entry.name)

    def served_name(self, entry: Entry) -> str:
        return (entry.served_as and (self.name or entry.served_as)) or self.name_for(entry)


@dataclass(frozen=True)
class PlannedDownload:
    file: GalleryFile
    trust: TrustPolicy


@dataclass(frozen=True)
class InstallPlan:
    """The YAML that an install will write, and the files that it needs."""

    entry: Entry
    name: str
    config: dict[str, Any]
    downloads: list[PlannedDownload]
    artifacts: list[tuple[Artifact, TrustPolicy]]
    templates: list[TemplateFile]

    @property
    def config_text(self) -> str:
        """The model's YAML, as an install writes it."""
        return dump_yaml(self.config)

    @property
    def backend(self) -> str:
        return str(self.config.get("backend") or "")

    @property
    def model_file(self) -> str:
        return str((self.config.get("parameters") or {}).get("model") or "")

    @property
    def projector_file(self) -> str:
        return str(self.config.get("mmproj") or "")

    @property
    def imported_projector(self) -> str | None:
        """The place for a projector that the import may make, unless the YAML names another."""
        if not self.entry.podium_import:
            return None
        name = projector_beside(Path(self.model_file)).as_posix()
        return name if self.projector_file in ("", name) else None

    def completed_by(self, staged: Collection[str]) -> "InstallPlan":
        """Only the staged files tell whether an import has made a projector."""
        if self.imported_projector not in staged:
            return self
        return replace(self, config=self.config | {"mmproj": self.imported_projector})

    def require_backend(self, has_backend: HasBackend) -> None:
        if self.backend and not has_backend(self.backend):
            raise MissingBackend(
                f"{self.entry.name} needs backend {self.backend}, which this Podium does not have. "
                "Choose another model with `podium models search`."
            )


class _DownloadKeys(GalleryDocument, frozen=True):
    """The keys of a model's YAML that an install has to understand."""

    parameters: dict[str, Any] = {}
    download_files: list[GalleryFile] = []
    artifacts: list[Artifact] = []


def plan_install(entry: Entry, choices: InstallOptions | None = None) -> InstallPlan:
    """Reads the entry's base document, if it has one."""
    choices = choices or InstallOptions()
    name = choices.name_for(entry)
    base = read_base(base_location(entry), entry.trust) if entry.url else BaseConfig()
    entry_files = [_located(file, entry.location) for file in entry.files]
    layers = [
        (base.config_file if entry.url else entry.config_file, base.files, entry.trust),
        (entry.overrides, entry_files, entry.trust),
        (choices.overrides, choices.files, choices.trust),
    ]
    config: dict[str, Any] = {"name": name}
    if entry.summary:
        config["description"] = entry.summary
    groups: dict[object, list[PlannedDownload]] = {}  # by the key that needs them, or by layer
    artifacts = []
    for number, (layer, files, trust) in enumerate(layers):
        download_keys = validate(_DownloadKeys, layer, f"The config of {entry.name}")
        if "worker" in layer and layer is not choices.overrides:
            raise GalleryError(
                f"The config of {entry.name} sets `worker`, which would send prompts and the "
                "workers' token to that address. Only your own YAML or overrides may."
            )
        if "artifacts" in layer:
            artifacts = [(artifact, trust) for artifact in download_keys.artifacts]
        layer, needs = _with_local_files(layer, download_keys, trust)
        config = merge(config, layer)
        groups = {key: group for key, group in groups.items() if key not in needs}
        for key, group in (*needs.items(), (number, files)):
            groups[key] = [PlannedDownload(file, trust) for file in group]
    config["name"] = choices.served_name(entry)

    own_files = [artifact.source.repo for artifact, _ in artifacts if artifact.target == "model"]
    if entry.podium_import:
        own_files.append(entry.podium_import.output or f"{name}.gguf")
    if own_files:
        check_filename(own_files[-1])
        config = merge(config, {"parameters": {"model": own_files[-1]}})
    # Of two files with one name, the later is meant.
    downloads = {item.file.filename: item for group in groups.values() for item in group}
    templates = {
        template.name: template for template in base.prompt_templates + entry.prompt_templates
    }
    for filename in (*downloads, *(f"{template}.tmpl" for template in templates)):
        check_filename(filename)
    return InstallPlan(
        entry, name, config, list(downloads.values()), artifacts, list(templates.values())
    )


def merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Maps merge by key; lists and scalars replace; an empty key changes nothing."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge(merged[key], value)
        elif value is not None:
            merged[key] = value
    return merged


def read_base(location: str, trust: TrustPolicy) -> BaseConfig:
    """A base document, or a model's plain YAML as if it were one."""
    document = parse_yaml(read_bytes(location, trust), location)
    data = document.data
    if not isinstance(data, dict):
        raise GalleryError(
            f"{document.origin} is not the YAML of one model. "
            "If it is an index, give it to --galleries and install an entry by name."
        )
    if data.keys().isdisjoint(_BASE_KEYS) and data.keys() - _DISPLAY_KEYS:
        data = {"name": data.get("name"), "config_file": data}
    elif isinstance(text := data.get("config_file"), str):
        data["config_file"] = parse_yaml(text, f"config_file of {location}").data
    base = validate(BaseConfig, data, document.origin)
    return base.model_copy(update={"files": [_located(file, location) for file in base.files]})


def with_shards(file: GalleryFile) -> list[GalleryFile]:
    """The file, or all the parts of a split GGUF if it is one of them."""
    own_name = filename_of(file.uri)
    uri_names, filenames = shards_of(own_name), shards_of(file.filename)
    if len(uri_names) != len(filenames):
        return [file]
    before, _, after = file.uri.rpartition(own_name) if own_name else ("", "", "")
    return [
        file
        if filename == file.filename
        else GalleryFile(filename=filename, uri=before + name + after)
        for name, filename in zip(uri_names, filenames, strict=True)
    ]


def base_location(entry: Entry) -> str:
    """A checkout of a gallery holds the documents that its index names on GitHub."""
    index, in_repository = local_path(entry.location), github_path(entry.url)
    if index and in_repository:
        beside = index.parent / Path(in_repository).name
        if beside.as_posix().endswith(f"/{in_repository}") and beside.is_file():
            return str(beside)
    return relative_to(entry.location, entry.url)


def _located(file: GalleryFile, document: str) -> GalleryFile:
    return file.model_copy(update={"uri": relative_to(document, file.uri)})


def _with_local_files(
    layer: dict[str, Any], download_keys: _DownloadKeys, trust: TrustPolicy
) -> tuple[dict[str, Any], dict[str, list[GalleryFile]]]:
    """Turns a config's URIs into downloads, by key.

    Left in the YAML, they would be fetched later with the operator's trust.
    """
    needs = {"download_files": download_keys.download_files} if "download_files" in layer else {}
    layer = {
        key: value for key, value in layer.items() if key not in ("download_files", "artifacts")
    }
    if download_keys.parameters:
        layer["parameters"] = dict(download_keys.parameters)
    parameters = layer.get("parameters") or {}
    for holder, key in ((parameters, "model"), (layer, "mmproj"), (layer, "draft_model")):
        if not isinstance(value := holder.get(key), str):
            continue
        needs[key] = []
        if is_uri(value) and hub_repository(value):
            continue  # fetched at the model's first use; every trust policy allows the hub
        if is_uri(value):
            filename = projector_name(value) if key == "mmproj" else filename_of(value)
            needs[key] = with_shards(GalleryFile(filename=filename, uri=value))
            holder[key] = needs[key][0].filename
        elif value.startswith(("/", "~")) or ".." in Path(value).parts:
            trust.check_file(value)
    return layer, needs
