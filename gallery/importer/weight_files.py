"""Which files of a checkpoint's folder hold its weights."""

import re
from pathlib import Path

from pydantic import BaseModel

from gallery.documents import read_json
from gallery.errors import GalleryError
from gallery.importer.gptq.settings import read_quantization

SINGLE, INDEX = ".safetensors", ".safetensors.index.json"
_SHARD = re.compile(r"-\d+-of-\d+$")


class _ShardIndex(BaseModel):
    weight_map: dict[str, str]


def weight_files(folder: Path, base_name: str = "") -> list[Path]:
    """`base_name` is their name without its ending, if the user has given it."""
    base_name = base_name.removesuffix(SINGLE) or _base_name_in(folder)
    single, index = folder / f"{base_name}{SINGLE}", folder / f"{base_name}{INDEX}"
    if single.exists():
        return [single]
    if not index.exists():
        present = ", ".join(_base_names(folder))
        advice = (
            f"Set autogptq.model_base_name, or the importer's --base-name, to one of: {present}."
            if present and read_quantization(folder)
            else "Only safetensors weights can be imported, since a pickle (.bin, .pt) can run "
            "code as it is read: fetch those."
        )
        raise GalleryError(f"{folder} has neither {single.name} nor {index.name}. {advice}")
    names = sorted(set(read_json(_ShardIndex, index).weight_map.values()))
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise GalleryError(f"{index} names {name}, which is not beside it. Fetch every shard.")
    return [folder / name for name in names]


def indexed_tensors(folder: Path) -> list[str]:
    """The names in a sharded checkpoint's index, which can be had without the weights."""
    index = folder / f"model{INDEX}"
    return list(read_json(_ShardIndex, index).weight_map) if index.exists() else []


def _base_name_in(folder: Path) -> str:
    """AutoGPTQ lets the publisher choose it, and the config often keeps an earlier choice."""
    if not (quantization := read_quantization(folder)):
        return "model"
    present = _base_names(folder)
    if len(present) == 1:
        return present[0]
    return next((name for name in quantization.base_names if name in present), "model")


def _base_names(folder: Path) -> list[str]:
    names = {
        path.name.removesuffix(ending)
        for ending in (SINGLE, INDEX)
        for path in folder.glob(f"[!.]*{ending}")
    }
    return sorted(name for name in names if not _SHARD.search(name))
