"""Describes models from their files alone: sizes, metadata, template and abilities."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any

from pydantic import RootModel

from backends.protocol import worker_pb2 as pb
from gallery.errors import GalleryError
from gallery.gguf_file import MOST_BYTES, GgufFile, read_gguf
from orchestrator.config.catalog import Model
from orchestrator.errors import PodiumError
from orchestrator.prompt.format_probe import marks_reasoning
from orchestrator.service.service import Service
from orchestrator.service.text.templates import NO_TEMPLATE, choose_chat_template

LISTING_SECONDS = 3  # Home Assistant waits five for a list of models
SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
TEMPLATE_KEY = "tokenizer.chat_template"
RANK_POOLING = 4
INFILL_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
# Without those keys, llama.cpp finds the tokens by name. A GGUF string follows its length.
MIDDLE_TOKENS = """<|fim_middle|> <fim-middle> <fim_middle> <\uff5cfim▁end\uff5c> <MID> ▁<MID>
    <|code_middle|> <|middle|> <|plamo:fim_middle|>"""
MIDDLE_STRINGS = [len(one).to_bytes(8, "little") + one for one in MIDDLE_TOKENS.encode().split()]
THINKING_PARSERS = ("harmony", "deepseek3", "qwen3-thinking", "qwen3-vl-thinking")


@dataclass(frozen=True)
class ModelFiles:
    size_bytes: int = 0
    modified_at: float = 0
    header: GgufFile | None = None
    projector: GgufFile | None = None
    num_parameters: int = 0  # in all parts of a split file
    labels: Mapping[str, str] = field(default_factory=dict)  # the config blob's, in Ollama's store
    declares_thinking: bool = False  # in that blob
    has_infill_tokens: bool = False


@dataclass(frozen=True)
class ModelDescription:
    model: Model
    files: ModelFiles
    facts: pb.ModelFacts  # a worker's, or as much of them as the header tells

    @cached_property
    def template(self) -> str:
        chosen = choose_chat_template(self.model, self.facts, "default")
        return "" if chosen.setting == NO_TEMPLATE else chosen.template.text

    @property
    def thinks(self) -> bool:
        config = self.model.config
        return (
            bool(config.reasoning.tag_pairs or config.reasoning.thinking_start_tokens)
            or config.template.parser in THINKING_PARSERS
            or self.files.declares_thinking
            or marks_reasoning(self.template)
        )

    @property
    def digest(self) -> str:
        """It changes with the YAML and the weights, but not with the name, and reads no weights."""
        model = self.model
        if model.manifest_digest:
            return model.manifest_digest
        settings = model.config.model_dump_json(exclude={"name"}, exclude_defaults=True)
        identity = (settings, model.templates, model.location, self.files.size_bytes)
        return hashlib.sha256(ascii(identity).encode()).hexdigest()


class Inventory:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._headers: dict[Path, tuple[object, GgufFile | None]] = {}  # with the file's version

    async def glance(self, model: Model) -> ModelDescription:
        """It starts no worker, so it knows little of a model that is not a GGUF file here."""
        files = await asyncio.to_thread(self._files_of, model)
        return ModelDescription(model, files, _facts_of(model, files))

    async def describe(self, model: Model) -> ModelDescription:
        """With the word of a worker, which reads no weights for it."""
        description, (facts,) = await asyncio.gather(
            self.glance(model), self._service.facts([model])
        )
        return replace(description, facts=facts) if facts else description

    async def listing(self) -> dict[str, ModelDescription]:
        """By each listed name. Headers that take too long are missing until the next listing."""
        served = {}
        for listed in await self._service.models():
            with suppress(PodiumError):
                served[listed.name] = self._service.catalog.get(listed.name)
        models, deadline = list(served.values()), time.monotonic() + LISTING_SECONDS
        files = await asyncio.to_thread(self._files_of_each, models, deadline)
        others = [model for model, own in zip(models, files, strict=True) if not own.header]
        known = dict(zip(others, await self._service.known_facts(others), strict=True))
        return {
            name: ModelDescription(model, own, known.get(model) or _facts_of(model, own))
            for (name, model), own in zip(served.items(), files, strict=True)
        }

    def _files_of_each(self, models: Sequence[Model], deadline: float) -> list[ModelFiles]:
        return [self._files_of(model, may_read=time.monotonic() < deadline) for model in models]

    def _files_of(self, model: Model, *, may_read: bool = True) -> ModelFiles:
        config = model.config
        weights = _parts_of(Path(model.location))
        projector = [model.folder / config.mmproj] if config.mmproj else []
        adapters = [model.folder / path for path, _ in config.loras]
        voice = [model.folder / model.reference_voice.name] if model.reference_voice else []
        statuses = _statuses([*weights, *projector, *adapters, *voice])
        changed = [*_statuses(filter(None, [model.file])).values(), *statuses.values()]
        headers = {
            path: self._header(path, statuses[path], may_read)
            for path in (*weights, *projector)
            if path in statuses and not Path(model.location).is_dir()
        }
        files = ModelFiles(
            size_bytes=sum(status.st_size for status in statuses.values()),
            modified_at=max((status.st_mtime for status in changed), default=0),
            header=headers.get(weights[0]) if weights else None,
            projector=headers.get(projector[0]) if projector else None,
            num_parameters=sum(
                one.num_parameters for path in weights if (one := headers.get(path))
            ),
        )
        if files.header:
            changed_at = statuses[weights[0]].st_mtime_ns
            by_key = any(key in files.header.metadata for key in INFILL_KEYS)
            fills = by_key or _names_middle_token(weights[0], files.header.header_bytes, changed_at)
            files = replace(files, has_infill_tokens=fills)
        return _as_in_store(files, model.manifest) if model.manifest else files

    def _header(self, path: Path, status: os.stat_result, may_read: bool) -> GgufFile | None:
        version, header = self._headers.get(path, (None, None))
        if version != (now := (status.st_size, status.st_mtime_ns)):
            if not may_read:
                return None
            try:
                header = read_gguf(path)
            except GalleryError:
                header = None  # another engine's file, or one whose load says what is wrong
            self._headers[path] = now, header
        return header


@lru_cache(maxsize=4096)
def _names_middle_token(path: Path, header_bytes: int, _version: int) -> bool:
    """Searching the header's bytes is far quicker than decoding its vocabulary."""
    with suppress(OSError), path.open("rb") as file:
        header = file.read(min(header_bytes, MOST_BYTES))
        return any(one in header for one in MIDDLE_STRINGS)
    return False


def _as_in_store(files: ModelFiles, path: Path) -> ModelFiles:
    """With the size, the time and the labels that Ollama lists for that manifest."""
    from gallery.documents import parse_json  # most servers have no store
    from gallery.ollama.manifest import Manifest
    from gallery.ollama.store import OllamaStore, read_small

    with suppress(GalleryError, OSError):
        manifest = parse_json(Manifest, read_small(path), path)
        layers = [*manifest.layers, *filter(None, [manifest.config])]
        size_bytes = sum(layer.size for layer in layers)
        files = replace(files, size_bytes=size_bytes, modified_at=path.stat().st_mtime)
        if manifest.config:
            blob = OllamaStore(path.parents[4]).blob(manifest.config.sha256)
            config = parse_json(RootModel[dict[str, Any]], read_small(blob), blob).root
            labels = {key: value for key, value in config.items() if isinstance(value, str)}
            declared = config.get("capabilities")
            thinks = isinstance(declared, list) and "thinking" in declared
            return replace(files, labels=labels, declares_thinking=thinks)
    return files


def _parts_of(location: Path) -> list[Path]:
    """The files of a model's weights. A hub id has none here."""
    if not location.is_absolute():
        return []
    with suppress(OSError):
        if location.is_dir():
            return sorted(location.rglob("*"))
    if split := SPLIT_NAME.fullmatch(location.name):
        stem, count = split.groups()
        numbers = range(1, int(count) + 1)
        return [location.with_name(f"{stem}-{number:05}-of-{count}.gguf") for number in numbers]
    return [location]


def _statuses(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    statuses = {}
    for path in paths:
        with suppress(OSError):
            if S_ISREG((status := path.stat()).st_mode):
                statuses[path] = status
    return statuses


def _facts_of(model: Model, files: ModelFiles) -> pb.ModelFacts:
    config, header = model.config, files.header or GgufFile({}, ())
    facts = pb.ModelFacts(architecture=header.architecture)
    if isinstance(template := header.metadata.get(TEMPLATE_KEY), str):
        facts.chat_templates["default"] = template
    is_encoder = header.hyperparameter("attention.causal") is False
    only_pools = is_encoder or header.hyperparameter("pooling_type")
    if config.reranking or header.hyperparameter("pooling_type") == RANK_POOLING:
        facts.capabilities.append(pb.CAPABILITY_RERANK)
        return facts
    if config.embeddings or only_pools:
        facts.capabilities.append(pb.CAPABILITY_EMBED)
    if not only_pools:
        facts.capabilities.append(pb.CAPABILITY_GENERATE)
    if files.has_infill_tokens:
        facts.vocabulary.infill.SetInParent()
    encoders = files.projector.metadata if files.projector else {}
    if config.mmproj and encoders.get("clip.has_vision_encoder", not encoders):
        facts.capabilities.append(pb.CAPABILITY_SEE)
    if encoders.get("clip.has_audio_encoder"):
        facts.capabilities.append(pb.CAPABILITY_HEAR)
    return facts
