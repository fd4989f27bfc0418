"""Makes models as Ollama does: by a pull, a create, a copy or a Modelfile. All of it blocks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gallery.errors import GalleryError, InvalidModel, UnknownEntry
from gallery.importer.weight_files import weight_files
from gallery.install.blobs import Blobs, parse_digest
from gallery.install.derived import refuse_taken_name, save_model
from gallery.install.images import entry_for_image
from gallery.install.installer import Installer
from gallery.install.plan import InstallOptions
from gallery.install.weights import added_adapter, refuse_quantizing, weights_among
from gallery.ollama.modelfile import Instruction, Modelfile
from gallery.ollama.recipe import Recipe
from gallery.ollama_names import name_key, parse_name
from gallery.progress import OnProgress
from gallery.sources.entry import Entry
from gallery.store.layout import flat_name
from gallery.store.record import read_records
from gallery.transfer.trust import TrustPolicy
from gallery.uris import is_image, shards_of
from orchestrator.config.catalog import Catalog, Model
from orchestrator.config.images import with_layers_written_out
from orchestrator.config.parse import validate_config
from orchestrator.errors import BrokenConfig, PodiumError, UnknownModel
from orchestrator.prompt.go.interpreter import GoTemplateError, parse
from orchestrator.prompt.go.ollama.functions import OLLAMA_FUNCTIONS

HUB_HOSTS = ("hf.co", "huggingface.co")


@dataclass(frozen=True)
class CreateRequest:
    """Files are given by their names, each with the digest of a blob."""

    name: str
    base: str = ""  # the model to start from, which is pulled if it is not here
    files: Mapping[str, str] = field(default_factory=dict)
    adapters: Mapping[str, str] = field(default_factory=dict)
    drafts: Mapping[str, str] = field(default_factory=dict)
    quantize: str = ""
    recipe: Recipe = field(default_factory=Recipe)  # with no files of its own


class ModelMaker:
    def __init__(self, catalog: Catalog, installer: Installer, trust: TrustPolicy) -> None:
        self._catalog = catalog
        self._installer = installer
        self._trust = trust
        self.blobs = Blobs(catalog.folder, catalog.stores)

    def pull(self, reference: str, on_progress: OnProgress, *, insecure: bool = False) -> str:
        """Returns the model's name. Only one from a registry is brought up to date."""
        self._catalog.refresh()
        if (model := self._found(reference)) and not self._is_from_registry(model):
            return reference
        entry = self._entry(reference, insecure)
        choices = InstallOptions(update=is_image(entry.source))
        if model and model.file:  # under the spelling that it has
            entry = entry.model_copy(update={"name": model.name, "served_as": model.name})
        name = self._installer.install(entry, on_progress, choices)
        self._catalog.refresh()
        return name

    def copy(self, source: str, destination: str) -> str:
        model, name = self._catalog.get(source), self._new_name(destination)
        if name_key(name) != name_key(model.name):
            save_model(name, self._config_of(model), self.blobs)
        return name

    def check(self, request: CreateRequest) -> None:
        """Refuses what can be seen to be wrong before any work."""
        self._new_name(request.name)
        if not (request.base or request.files):
            raise InvalidModel("Neither `from` nor `files` was given. Name a model or its files.")
        for digests in (request.files, request.adapters, request.drafts):
            for digest in digests.values():
                if not self.blobs.find(parse_digest(digest)):
                    raise InvalidModel(f"There is no blob {digest}. Upload it first.")
        check_recipe(request.recipe, lambda name, line: "")

    def create(self, request: CreateRequest, on_progress: OnProgress) -> str:
        def paths(digests: Mapping[str, str]) -> dict[str, Path]:
            placed = {name: self.blobs.place(parse_digest(one)) for name, one in digests.items()}
            return {name: self.blobs.folder / path for name, path in placed.items()}

        self.check(request)
        files, weights, projector = paths(request.files), "", ""
        if files:
            weights, projector = weights_among(files, self.blobs, request.quantize, on_progress)
        else:
            refuse_quantizing(request.quantize)
        drafts = paths(request.drafts)
        recipe = replace(
            request.recipe,
            weights=weights,
            projector=projector,
            adapters=[added_adapter(*one, self.blobs) for one in paths(request.adapters).items()],
            draft=weights_among(drafts, self.blobs, "", on_progress)[0] if drafts else "",
        )
        base = self._base(request.base, on_progress) if request.base else None
        name = self._save(request.name, recipe, base)
        if any(file.endswith(".safetensors") for file in files):
            for converted in files.values():
                converted.unlink(missing_ok=True)
        return name

    def create_from(self, modelfile: Modelfile, name: str, on_progress: OnProgress) -> str:
        def gguf_files(one: Instruction) -> tuple[str, str]:
            return weights_among(_files_at(modelfile.file(one)), self.blobs, "", on_progress)

        recipe, base = modelfile.recipe(), None
        check_recipe(recipe, lambda field, line: f"{modelfile.place_of(field, line)}: ")
        self._new_name(name)
        for one in modelfile.instructions:
            try:
                if one.keyword == "FROM" and _is_path(one.value, modelfile.file(one)):
                    weights, projector = gguf_files(one)
                    recipe = replace(
                        recipe,
                        weights=weights or recipe.weights,
                        projector=recipe.projector or projector,
                    )
                elif one.keyword == "FROM":
                    base = self._base(one.value, on_progress)
                elif one.keyword == "DRAFT":
                    recipe = replace(recipe, draft=gguf_files(one)[0])
                elif one.keyword == "ADAPTER":
                    _files_at(path := modelfile.file(one))
                    adapter = added_adapter(one.value, path, self.blobs)
                    recipe = replace(recipe, adapters=[*recipe.adapters, adapter])
            except (GalleryError, PodiumError) as error:
                raise one.fault(error) from error
        return self._save(name, recipe, base, f"{modelfile.place_of('from')}: ")

    def import_folder(self, checkpoint: Path, name: str, on_progress: OnProgress) -> str:
        if (known := self._found(self._new_name(name))) and known.file:
            raise InvalidModel(f"{known.file} already has a model {name}. Choose another --name.")
        weight_files(checkpoint)  # its refusal is the one for a checkpoint
        weights, projector = weights_among(_files_at(checkpoint), self.blobs, "", on_progress)
        return self._save(name, Recipe(weights=weights, projector=projector), None)

    def _save(self, name: str, recipe: Recipe, base: Model | None, place: str = "") -> str:
        if not (base or recipe.weights):
            raise InvalidModel(f"{place}There is only a projector. Give its model too.")
        name = self._new_name(name)
        save_model(name, recipe.config(self._config_of(base) if base else None), self.blobs)
        return name

    def _new_name(self, text: str) -> str:
        """A model that is replaced keeps the spelling of its name."""
        name = parse_name(text).short
        refuse_taken_name(name, self._catalog.folder)
        known = self._found(name)
        if not (known and name_key(known.name) == name_key(name)):
            return name
        if known.name.count("/") != name.count("/"):
            raise InvalidModel(f"{name} would take the file of {known.name}. Choose another name.")
        return known.name if known.file else name

    def _found(self, name: str) -> Model | None:
        try:
            return self._catalog.get(name)
        except PodiumError:
            return None

    def _base(self, name: str, on_progress: OnProgress) -> Model:
        try:
            return self._catalog.get(name)
        except UnknownModel:
            return self._catalog.get(self.pull(name, on_progress))

    def _config_of(self, model: Model) -> dict[str, Any]:
        config = with_layers_written_out(model.raw, model.layers, model.folder)
        parameters = dict(config.get("parameters") or {})
        if not parameters.get("model"):  # its name stands for its file
            path = Path(model.location)
            is_outside = path.is_absolute() and not Path(model.source).is_relative_to(model.folder)
            parameters["model"] = (
                self.blobs.add(path) if is_outside else model.config.parameters.model
            )
        return config | {"parameters": parameters}

    def _is_from_registry(self, model: Model) -> bool:
        if model.manifest:
            return True
        record = read_records(self._catalog.folder).get(flat_name(model.name))
        return bool(record and record.podium and is_image(record.podium.source or ""))

    def _entry(self, reference: str, insecure: bool) -> Entry:
        """A gallery's name comes before the registry's, unless a store has that model."""
        reference = reference.removeprefix("ollama://")
        stored = self._found(reference)
        if not stored:
            with suppress(UnknownEntry):
                return self._installer.galleries.find(reference.removesuffix(":latest"))
        name = parse_name(reference)
        if name.host.lower() not in HUB_HOSTS:
            uri, stores = f"ollama://{reference}", self._catalog.stores
            return entry_for_image(uri, self._trust, stores, insecure=insecure, newest=True)
        tag = "" if name.tag.lower() == "latest" else name.tag
        part = f"/{tag}" if tag.lower().endswith(".gguf") else tag and f":{tag}"
        entry = self._installer.resolve(f"hf://{name.namespace}/{name.model}{part}", self._trust)
        return entry.model_copy(update={"name": name.short, "served_as": name.short})


def check_recipe(recipe: Recipe, place_of: Callable[[str, int], str]) -> None:
    """`place_of` gives the start of a message about a line of a parameter or of a field."""
    parts = {name: Recipe(parameters={name: value}) for name, value in recipe.parameters.items()}
    for name, part in (parts | {"message": Recipe(messages=recipe.messages)}).items():
        try:
            validate_config({"name": "model"} | part.config())
        except BrokenConfig as error:
            raise InvalidModel(f"{place_of(name, 1)}{error}") from None
    try:
        parse(recipe.template, OLLAMA_FUNCTIONS)
    except GoTemplateError as error:
        place = place_of("template", error.line or 1)
        raise InvalidModel(f"{place}The template cannot be parsed: {error}. Correct it.") from None


def _is_path(value: str, path: Path) -> bool:
    """As opposed to a model's name."""
    looks_like_one = value.startswith((".", "/", "~")) or value.lower().endswith(".gguf")
    with suppress(OSError):
        if path.exists():
            return True
    return looks_like_one and not value.lower().startswith(HUB_HOSTS)


def _files_at(path: Path) -> dict[str, Path]:
    try:
        if path.is_dir():
            found = [file for file in sorted(path.rglob("*")) if file.is_file()]
            files = {file.relative_to(path).as_posix(): file for file in found}
            is_checkpoint = any(name.endswith(".safetensors") for name in files)
            return {n: file for n, file in files.items() if is_checkpoint or n.endswith(".gguf")}
        path.stat()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidModel(f"{path} cannot be read ({cause}). Correct the path.") from None
    parts = (path.with_name(name) for name in shards_of(path.name))
    return {part.name: part for part in parts if part.is_file()}
