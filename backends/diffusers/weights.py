"""Whether a name means a diffusion model, and how large that is. Needs no torch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

import httpx
from huggingface_hub import HfApi, try_to_load_from_cache
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError, safe_open

from backends.registry import is_hub_id
from backends.skeleton.errors import CannotLoad, MissingFile

INDEX = "model_index.json"
# A part may be published several times over. diffusers takes the first of these that is asked for.
ENDINGS = (".safetensors", ".bin", ".fp16.safetensors", ".fp16.bin")
WAY_OUT = (
    f"Set parameters.model to a folder with {INDEX}, a Hugging Face id of one, or a Stable "
    "Diffusion .safetensors file."
)


@dataclass(frozen=True)
class Weights:
    num_parameters: int
    pipeline: str  # its class; empty if that is not known before a download
    single_file: bool = False
    variant: str | None = None
    bfloat16: bool = False  # some of it was saved so, and may overflow float16


class _Index(BaseModel):
    pipeline: str = Field(alias="_class_name")


def find_weights(model: str) -> Weights:
    path = Path(model)
    if path.is_dir():
        return _in_folder(path)
    if path.is_file():
        return _in_file(path)
    if not is_hub_id(model):
        raise MissingFile(f"{model} does not exist. {WAY_OUT}")
    return _on_hub(model)


def _in_folder(folder: Path) -> Weights:
    if not (index := folder / INDEX).is_file():
        raise CannotLoad(f"The folder {folder} has no {INDEX}. {WAY_OUT}")
    try:
        pipeline = _Index.model_validate_json(index.read_bytes()).pipeline
    except ValidationError:
        raise CannotLoad(f"{index} names no pipeline. Fetch it again.") from None
    chosen = _one_copy_of_each_part(file.relative_to(folder) for file in folder.glob("*/*"))
    counts = (
        sum(_tensor_sizes(folder / file).values())
        if file.suffix == ".safetensors"
        else _guess_parameters(file, (folder / file).stat().st_size)
        for file in chosen
    )
    num_parameters = sum(counts)
    bfloat16 = any(_has_bfloat16(folder / file) for file in chosen if file.suffix == ".safetensors")
    return Weights(num_parameters, pipeline, variant=_variant(chosen), bfloat16=bfloat16)


def _in_file(file: Path) -> Weights:
    if file.suffix.lower() != ".safetensors":
        raise CannotLoad(f"diffusers cannot load the single file {file}. {WAY_OUT}")
    sizes = _tensor_sizes(file)
    parts = {name.partition(".")[0] for name in sizes}
    pipeline = ""
    if "conditioner" in parts:
        pipeline = "StableDiffusionXLPipeline"
    elif "cond_stage_model" in parts:
        pipeline = "StableDiffusionPipeline"
    return Weights(sum(sizes.values()), pipeline, single_file=True, bfloat16=_has_bfloat16(file))


def _on_hub(repository: str) -> Weights:
    try:
        info = HfApi().model_info(repository, files_metadata=True)
    except (OSError, ValueError, httpx.HTTPError) as error:
        if isinstance(index := try_to_load_from_cache(repository, INDEX), str):
            return _in_folder(Path(index).parent)
        raise MissingFile(f"The hub did not give {repository!r} ({error}). {WAY_OUT}") from error
    sizes = {PurePath(file.rfilename): file.size or 0 for file in info.siblings or []}
    if PurePath(INDEX) not in sizes:
        raise CannotLoad(f"{repository} has no {INDEX}. {WAY_OUT}")
    chosen = _one_copy_of_each_part(sizes)
    bfloat16 = bool(info.safetensors and info.safetensors.parameters.get("BF16"))
    num_parameters = sum(_guess_parameters(file, sizes[file], bfloat16) for file in chosen)
    return Weights(num_parameters, "", variant=_variant(chosen), bfloat16=bfloat16)


def _one_copy_of_each_part(files: Iterable[PurePath]) -> list[PurePath]:
    parts: dict[PurePath, dict[str, list[PurePath]]] = {}
    for file in files:
        if len(file.parts) == 2 and _ending(file) in ENDINGS:
            parts.setdefault(file.parent, {}).setdefault(_ending(file), []).append(file)
    return [file for copies in parts.values() for file in copies[min(copies, key=ENDINGS.index)]]


def _ending(file: PurePath) -> str:
    """Without a shard's number, as in `model.fp16-00001-of-00002.safetensors`."""
    return "".join(suffix.partition("-")[0] for suffix in file.suffixes)


def _variant(files: list[PurePath]) -> str | None:
    return "fp16" if any(".fp16" in file.name for file in files) else None


def _guess_parameters(file: PurePath, file_bytes: int, bfloat16: bool = False) -> int:
    return file_bytes // (2 if bfloat16 or ".fp16" in file.name else 4)


def _has_bfloat16(file: Path) -> bool:
    with safe_open(file, "numpy") as tensors:
        names = tensors.keys()
        return any(tensors.get_slice(name).get_dtype() == "BF16" for name in names)


def _tensor_sizes(file: Path) -> dict[str, int]:
    try:
        with safe_open(file, "numpy") as tensors:
            names = tensors.keys()
            return {name: math.prod(tensors.get_slice(name).get_shape()) for name in names}
    except (SafetensorError, OSError) as error:
        raise CannotLoad(f"{file} is cut short or damaged ({error}). Fetch it again.") from error
