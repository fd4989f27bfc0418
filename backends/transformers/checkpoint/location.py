"""Whether a model's name can mean a checkpoint at all. Needs neither torch nor the network."""

import json
import os
import re
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad, MissingFile

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Hub ids hold dots too (Qwen/Qwen2.5-0.5B), so only these endings make a name a file's.
FILE_SUFFIXES = frozenset(
    {".bin", ".ckpt", ".ggml", ".gguf", ".json", ".onnx", ".pt", ".pth", ".safetensors"}
)
LIBRARY = ("sentencetransformers", "huggingface-embeddings")  # its names as a backend
WAY_OUT = (
    "Set parameters.model to a folder with config.json and safetensors weights, "
    "or to a Hugging Face id such as google/flan-t5-small."
)


def locate(request: pb.LoadRequest) -> str:
    """To sentence-transformers, a bare name that is no folder means one of its own models."""
    config = json.loads(request.config_json or "{}")
    name = (config.get("parameters") or {}).get("model") or ""
    its_own = f"sentence-transformers/{name}"
    asks_for_it = request.model_class == "SentenceTransformer" or config.get("backend") in LIBRARY
    bare = asks_for_it and HUB_ID.fullmatch(its_own) and not os.path.lexists(request.model)
    check_location(model := its_own if bare else request.model)
    return model


def check_location(model: str) -> None:
    # Unlike Path's, these tests do not take "" for the current folder, nor raise on a long name.
    if os.path.isdir(model):  # noqa: PTH112
        if not (Path(model) / "config.json").is_file():
            raise CannotLoad(f"The folder {model} has no config.json. {WAY_OUT}")
    elif os.path.exists(model):  # noqa: PTH110
        raise CannotLoad(f"{model} is a single file, which transformers cannot load. {WAY_OUT}")
    elif not HUB_ID.fullmatch(model) or Path(model).suffix.lower() in FILE_SUFFIXES:
        raise MissingFile(f"{model!r} does not exist, and is not an owner/name id. {WAY_OUT}")
