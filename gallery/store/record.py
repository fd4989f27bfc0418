"""The install record: LocalAI's `._gallery_<name>.yaml`, with one key of our own."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from gallery.documents import validate
from gallery.errors import GalleryError
from gallery.ollama_names import name_key
from gallery.yaml_reader import YamlError, dump_yaml, read_yaml

VERSION = 1


class InstalledFile(BaseModel):
    filename: str
    sha256: str | None = None
    uri: str | None = None


class PromptTemplate(BaseModel):
    name: str


class Provenance(BaseModel):
    version: int
    source: str | None = None  # what was asked for
    variant: str | None = None
    # Of an import:
    repository: str | None = None
    commit: str | None = None
    type: str | None = None


class InstallRecord(BaseModel):
    name: str | None = None
    description: str | None = None
    license: str | None = None
    urls: list[str] | None = None
    config_file: str | None = None
    files: list[InstalledFile] | None = None
    prompt_templates: list[PromptTemplate] | None = None
    podium: Provenance | None = None  # absent where LocalAI did the install

    @property
    def source(self) -> str:
        return (self.podium and self.podium.source) or ""

    @property
    def checksums(self) -> dict[str, str | None]:
        """The files that the install made beside the YAML, with each SHA-256 that is known."""
        templates = [f"{template.name}.tmpl" for template in self.prompt_templates or []]
        return dict.fromkeys(templates) | {file.filename: file.sha256 for file in self.files or []}

    @property
    def files_by_name(self) -> dict[str, InstalledFile]:
        return {file.filename: file for file in self.files or []}

    def is_whole(self, folder: Path) -> bool:
        return all((folder / filename).exists() for filename in self.checksums)

    def wrote(self, config: Path) -> bool:
        """Whether the YAML is still as the install left it."""
        is_plain_file = config.is_file() and not config.is_symlink()
        return is_plain_file and config.read_bytes() == (self.config_file or "").encode()

    def dump(self) -> str:
        return dump_yaml(self.model_dump(exclude_none=True))


class _Version(BaseModel):
    version: int


class _Envelope(BaseModel):
    """The part that every later version keeps."""

    podium: _Version = _Version(version=VERSION)


def read_record(path: Path) -> InstallRecord | None:
    try:
        data = read_yaml(path).data
    except FileNotFoundError:
        return None
    except YamlError as error:
        raise GalleryError(f"An install record is damaged. {error}") from error
    if (version := validate(_Envelope, data, path).podium.version) > VERSION:
        raise GalleryError(
            f"{path} is a version {version} record and this Podium reads up to {VERSION}. "
            "Upgrade Podium."
        )
    return validate(InstallRecord, data, path)


def recorded_name(name: str, folder: Path) -> str | None:
    """The name that an installed model's files have, for any spelling of the model's."""
    names = [path.stem.removeprefix("._gallery_") for path in folder.glob("._gallery_*.yaml")]
    alike = (other for other in sorted(names) if name_key(other) == name_key(name))
    return name if name in names else next(alike, None)


def read_records(folder: Path) -> dict[str, InstallRecord]:
    """By model name. A damaged record is left out, and reported when its own model is touched."""
    records = {}
    for path in sorted(folder.glob("._gallery_*.yaml")):
        with suppress(GalleryError):
            if record := read_record(path):
                records[path.stem.removeprefix("._gallery_")] = record
    return records
