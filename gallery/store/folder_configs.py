"""The YAML files of a models folder: the models that they define and the files that they name."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gallery.errors import GalleryError
from gallery.store.reference_voice import voice_places, written_voices
from gallery.store.repositories import read_repository_record
from gallery.uris import hub_repository, is_image, possible_names, shards_of
from gallery.yaml_reader import YamlError, read_yaml


@dataclass(frozen=True)
class FolderConfig:
    path: Path
    models: list[dict[str, Any]] | None  # None if the file does not parse
    folder: Path  # of the files that it names

    def model(self, name: str) -> dict[str, Any] | None:
        return next((model for model in self.models or [] if model.get("name") == name), None)

    def uses(self, file: Path) -> bool:
        if self.models is None:
            # Its author will repair it, and will then want the file.
            return os.fsencode(file.name) in self.path.read_bytes()
        return any(_identity(path) in self._named for path in (file, *file.parents))

    @cached_property
    def _named(self) -> set[tuple[int, int]]:
        folder = self.folder
        # Only the model can be a folder: `backend: llama-cpp` does not mean the one of that name.
        models = [folder / name for name in map(model_file, self.models or []) if name]
        folders = [path for path in models if os.path.isdir(path)]  # noqa: PTH112
        paths = [*named_files(self.models, folder), *folders]
        return {_identity(path) for path in paths} - {_identity(folder)}


def model_file(model: dict[str, Any] | None) -> str | None:
    parameters = (model or {}).get("parameters")
    name = parameters.get("model") if isinstance(parameters, dict) else None
    return name if isinstance(name, str) else None


def _identity(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def read_configs(folder: Path, one_more: Path | None = None) -> list[FolderConfig]:
    own = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".yaml", ".yml")
        and not path.name.startswith(".")
        and path.is_file()
    ]
    if one_more and one_more.is_file() and not any(map(one_more.samefile, own)):
        own.append(one_more)
    return [_read_config(path, folder) for path in own]


def _read_config(path: Path, folder: Path) -> FolderConfig:
    try:
        data = read_yaml(path).data
    except YamlError:
        return FolderConfig(path, None, folder)
    items = data if isinstance(data, list) else [data]
    return FolderConfig(path, [item for item in items if isinstance(item, dict)], folder)


def named_files(data: Any, folder: Path) -> Iterator[Path]:
    """The existing files that any value names: many keys can, and more will."""
    if isinstance(data, dict):
        values = [value for key, value in data.items() if key not in ("name", "description")]
        data = [*values, *_voice_files(data)]
    if isinstance(data, list):
        for item in data:
            yield from named_files(item, folder)
    elif isinstance(data, str):
        for name in (*possible_names(data), *_repository_files(data, folder)):
            # A template is named without its ending, and a voice has its settings beside it.
            for path in (folder / n for n in (*shards_of(name), f"{name}.tmpl", f"{name}.json")):
                # Unlike Path.is_file, this takes a text that is too long for a path calmly.
                if os.path.isfile(path):  # noqa: PTH113
                    yield path


def _voice_files(model: dict[str, Any]) -> Iterator[str]:
    for written in written_voices(model).values():
        if isinstance(written, str):
            yield from map(str, voice_places(written, model_file(model) or ""))


def _repository_files(text: str, folder: Path) -> Iterator[str]:
    if is_image(text) and (record := read_repository_record(folder, text)):
        yield from (file.filename for file in record.files)
    with suppress(GalleryError):
        if repository := hub_repository(text):
            for as_folder in (False, True):
                record = read_repository_record(folder, repository.reference(as_folder=as_folder))
                yield from (file.filename for file in (record.files if record else ()))
