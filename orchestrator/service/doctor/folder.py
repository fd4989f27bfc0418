"""Checks of the YAML and the files it names. None of them starts a worker."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from backends.registry import BackendEntry, find_backend, is_hub_id
from gallery.errors import GalleryError, explaining_file_errors
from gallery.importer.process import check_checkpoint
from gallery.importer.weight_files import weight_files
from gallery.store.layout import stays_inside
from gallery.uris import projector_beside
from orchestrator.config.catalog import Catalog, Model
from orchestrator.config.listing import is_yaml
from orchestrator.config.sources import BrokenModel, read_yaml_source
from orchestrator.errors import BrokenConfig, InvalidRequest, LoadFailed
from orchestrator.grammar.builder import gbnf_as_lark
from orchestrator.location import FileLocation
from orchestrator.notice import NoticeCode
from orchestrator.pool.worker.greedy import backends_to_try
from orchestrator.reply.edits import Edits
from orchestrator.service.doctor.findings import (
    Finding,
    error,
    from_notice,
    place_of,
    without_place,
)
from orchestrator.tools.function_block.planning import call_patterns

_WEIGHTS_ON_HUB = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def check_catalog(catalog: Catalog) -> Iterator[Finding]:
    """The faults that keep models out of the catalog."""
    causes: dict[str, dict[FileLocation, tuple[str, str]]] = {}
    for stored, manifest in catalog.stored.items():
        causes[str(manifest)] = {FileLocation(str(manifest)): (stored, "broken_manifest")}
    for problem, location in catalog.problem_locations.items():
        place = location or FileLocation(str(catalog.folder))
        if place.file not in causes:
            causes[place.file] = dict(_possible_causes(Path(place.file), catalog))
        name, code = causes[place.file].get(place, (None, "broken_config"))
        yield Finding(name, "error", code, *place, without_place(problem, place))


def check_loose_projectors(catalog: Catalog) -> Iterator[Finding]:
    for path in catalog.loose_projectors:
        message = (
            "No YAML names this projector, so no model sees or hears through it. "
            f"Add `mmproj: {path.name}` to the YAML of its model."
        )
        yield Finding(None, "warning", "unused_projector", str(path), None, message)


def _possible_causes(
    file: Path, catalog: Catalog
) -> Iterator[tuple[FileLocation, tuple[str, str]]]:
    """A model that is sound in itself can be a problem through its name, its alias or its file."""
    for entry in read_yaml_source(file, catalog.folder).entries if is_yaml(file.name) else ():
        if isinstance(entry, BrokenModel):
            yield entry.location or FileLocation(str(file)), (entry.name, "broken_config")
        else:
            yield place_of(entry, "parameters", "model"), (entry.name, "broken_config")
            if entry.name in catalog.duplicate_names:
                yield place_of(entry, "name"), (entry.name, "duplicate_name")
            if entry.config.alias:
                yield place_of(entry, "alias"), (entry.name, "broken_config")


def check_config(model: Model, external: Sequence[BackendEntry]) -> list[Finding]:
    findings = [from_notice(model, notice, place_of(model)) for notice in model.notices]
    if model.config.alias:
        return findings
    return [
        *findings,
        *_check_backend(model, external),
        *(() if model.config.worker else _check_files(model, external)),
        *_check_import(model),
        *_check_regexes(model),
        *_check_grammar(model),
    ]


def attached_backend(model: Model, external: Sequence[BackendEntry]) -> BackendEntry | None:
    """The one of LocalAI's backends that the YAML names."""
    backend = find_backend(model.config.backend or "", external)
    return backend if backend in external else None


def needs_download(model: Model) -> bool:
    if any(not (model.folder / file.filename).exists() for file in model.downloads):
        return True
    if not is_hub_id(model.location):
        return False
    from huggingface_hub import try_to_load_from_cache

    cached = (try_to_load_from_cache(model.location, name) for name in _WEIGHTS_ON_HUB)
    return not any(isinstance(path, str) for path in cached)


def needs_import(model: Model) -> bool:
    return bool(model.imported and not model.imported.is_current)


def _check_backend(model: Model, external: Sequence[BackendEntry]) -> Iterator[Finding]:
    try:
        backends_to_try(model, None, external)
    except BrokenConfig as fault:
        place = fault.location or place_of(model)
        yield error(model, "unknown_backend", place, without_place(fault.message, place))


def _check_files(model: Model, external: Sequence[BackendEntry]) -> Iterator[Finding]:
    config = model.config
    # An attached backend may know its model by any name, such as `tiny`.
    need_not_exist = is_hub_id(model.location) or attached_backend(model, external)
    named: list[tuple[tuple[str | int, ...], str | None]] = [
        (("parameters", "model"), None if need_not_exist else model.source),
        (("mmproj",), config.mmproj),
        (("draft_model",), config.draft_model),
        (("lora_adapter",), config.lora_adapter),
        *((("lora_adapters", index), name) for index, name in enumerate(config.lora_adapters)),
    ]
    # Podium's own backends never read it, and say so.
    if (voice := model.reference_voice) and _is_voice_read_here(voice.name, model, external):
        named.append((voice.key, voice.name))
    fetched = {model.folder / file.filename for file in model.downloads}
    if model.imported:
        fetched.add(projector_beside(model.imported.path))
    for key, name in named:
        if not name or model.folder / name in fetched:
            continue
        try:
            (model.folder / name).stat()
        except OSError as fault:
            dotted = ".".join(step for step in key if isinstance(step, str))
            message = (
                f"{name!r} cannot be found in {model.folder} ({fault.strerror}). "
                f"Put it there, or correct {dotted}."
            )
            yield error(model, "missing_file", place_of(model, *key), message)


def _is_voice_read_here(voice: str, model: Model, external: Sequence[BackendEntry]) -> bool:
    """A backend that Podium lacks has yet to be attached, and then will want its files."""
    if (backend := attached_backend(model, external)) and backend.single:
        return stays_inside(voice)  # only the models folder is shared with its machine
    if not (name := model.config.backend):
        return bool(external)
    return find_backend(name, external) in (None, *external)


def _check_import(model: Model) -> Iterator[Finding]:
    if not (kept := model.imported) or not needs_import(model) or needs_download(model):
        return
    try:
        with explaining_file_errors(kept.source):
            check_checkpoint(kept.source)
            weight_files(kept.source, kept.base_name)
    except GalleryError as refusal:
        yield error(model, LoadFailed.code, place_of(model, "parameters", "model"), str(refusal))


def _check_regexes(model: Model) -> Iterator[Finding]:
    config = model.config
    edits, patterns = Edits(config.cutstrings, config.extract_regex), call_patterns(config.function)
    for at, problems in (((), edits.problems), (("function",), patterns.problems)):
        for key, index, cause in problems:
            message = (
                f"This {key} entry is skipped: {cause.rstrip('.')}. Correct it, in RE2 syntax."
            )
            yield error(model, NoticeCode.BAD_REGEX, place_of(model, *at, key, index), message)


def _check_grammar(model: Model) -> Iterator[Finding]:
    if not model.config.grammar:
        return
    try:
        gbnf_as_lark(model.config.grammar)
    except InvalidRequest as fault:
        yield error(model, "bad_grammar", place_of(model, "grammar"), fault.message)
