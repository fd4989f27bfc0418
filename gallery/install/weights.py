"""Finds a new model's weights and projector among the files that were given for it."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from gallery.errors import GalleryError, InvalidModel, explaining_file_errors
from gallery.gguf_file import read_gguf
from gallery.importer.output_types import AUTO, OUTPUT_TYPES
from gallery.importer.process import import_checkpoint
from gallery.install.blobs import Blobs
from gallery.progress import OnProgress
from gallery.store.disk import publish, sha256_of
from gallery.store.layout import blob_name, destination, stays_inside
from gallery.uris import projector_beside, shards_of

log = logging.getLogger(__name__)


def weights_among(
    files: Mapping[str, Path], blobs: Blobs, quantize: str, on_progress: OnProgress
) -> tuple[str, str]:
    """Their paths in the models folder. Either is "" if the files hold none.

    Safetensors, with the files that go with them, are converted.
    """
    for name in files:
        if not stays_inside(name):
            raise InvalidModel(f"{name[:200]!r} is an invalid file name. Give a relative path.")
    if any(name.endswith(".safetensors") for name in files):
        return _converted(files, blobs, quantize.lower() or AUTO, on_progress)
    firsts = [name for name in files if shards_of(name)[0] == name]
    projectors = [name for name in firsts if gguf_kind(name, files[name]) == "projector"]
    models = [name for name in firsts if name not in projectors]
    if len(models) > 1 or not firsts:
        raise InvalidModel(
            f"There are {len(models)} models among {', '.join(files)[:500]}. Give one GGUF file, "
            "or all the parts of one, and its projector if it has one."
        )
    refuse_quantizing(quantize)

    def added(names: list[str]) -> str:
        return _added(names[0], files, blobs.add, blobs) if names else ""

    return added(models), added(projectors)


def gguf_kind(name: str, path: Path) -> str:
    """`model`, `projector` or `adapter`."""
    try:
        header = read_gguf(path)
    except GalleryError:
        raise InvalidModel(f"{name[:200]} is not a GGUF file, or is damaged. Replace it.") from None
    if header.architecture == "clip":
        return "projector"
    return "adapter" if header.metadata.get("general.type") == "adapter" else "model"


def added_adapter(name: str, path: Path, blobs: Blobs) -> str:
    if path.is_dir() or name.endswith((".safetensors", ".json")):
        raise InvalidModel(
            f"The adapter {name[:200]} is not a GGUF file. Convert it with llama.cpp's "
            "convert_lora_to_gguf.py."
        )
    if (kind := gguf_kind(name, path)) != "adapter":
        raise InvalidModel(f"{name[:200]} is a {kind}, and no LoRA adapter. Give an adapter.")
    return blobs.add(path)


def refuse_quantizing(quantize: str) -> None:
    if quantize:
        raise InvalidModel(
            "Podium quantises only safetensors. Leave quantize out, or install a GGUF file that "
            f"is {quantize[:20]} already."
        )


def _added(first: str, files: Mapping[str, Path], add: Callable[[Path], str], blobs: Blobs) -> str:
    if gguf_kind(first, files[first]) == "adapter":
        raise InvalidModel(f"{first[:200]} is a LoRA adapter. Give it as one, beside its model.")
    if missing := [name for name in shards_of(first) if name not in files]:
        raise InvalidModel(f"{first[:200]} lacks its part {missing[0][:200]}. Give every part.")
    parts = [add(files[name]) for name in shards_of(first)]
    return parts[0] if shards_of(parts[0]) == parts else blobs.join(parts)


def _converted(
    files: Mapping[str, Path], blobs: Blobs, output_type: str, on_progress: OnProgress
) -> tuple[str, str]:
    if output_type not in (AUTO, *OUTPUT_TYPES):
        types = ", ".join(OUTPUT_TYPES)
        raise InvalidModel(f"quantize cannot be {output_type[:20]!r}. Use one of {types}.")

    def kept(made: Path) -> str:
        if not made.exists():
            return ""
        name = blob_name(sha256_of(made))
        publish(made, destination(blobs.folder, name))
        return name

    with explaining_file_errors(blobs.folder), blobs.scratch() as scratch:
        checkpoint, weights = scratch / "checkpoint", scratch / "model.gguf"
        checkpoint.mkdir()
        for name, path in files.items():
            if not name.startswith("."):
                (link := destination(checkpoint, name)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.absolute())
        import_checkpoint(checkpoint, weights, output_type, on_progress)
        return kept(weights), kept(projector_beside(weights))
