"""Tells YAML files, model files and others apart in the models folder, by their names."""

import re

from gallery.uris import is_projector

_YAML_ENDINGS = (".yaml", ".yml")
_OTHER_NAMES = {"license", "model_card", "notice", "readme"}
_OTHER_ENDINGS = (
    *(".jinja", ".json", ".md", ".tmpl", ".txt", ".keep", ".tag", ".ds_store", "."),
    *(".crdownload", ".incomplete", ".lock", ".part", ".partial", ".tmp", "~"),
    *(".ckpt", ".pt", ".safetensors", ".tar.gz", ".zip"),
)
_UNLISTED_ENDINGS = (".bin", ".ggml", ".onnx")
_BACKUP = re.compile(r"\.bak(?![a-z])|\.ya?ml(\.|$)")
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")


def is_yaml(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(_YAML_ENDINGS)


def is_projector_file(name: str) -> bool:
    return is_projector(name) and not name.startswith(".") and name.lower().endswith(".gguf")


def may_be_model(name: str) -> bool:
    """Whether a request may ask for this file or folder although no YAML describes it."""
    name = name.lower()
    return name.isprintable() and not (
        name.startswith(".")
        or name in _OTHER_NAMES
        or name.endswith(_OTHER_ENDINGS)
        or is_projector(name)
        or _BACKUP.search(name)
        or _LATER_SHARD.search(name)
    )


def is_listed(name: str) -> bool:
    """Many files with these endings are not language models, so they only answer by name."""
    return not name.lower().endswith(_UNLISTED_ENDINGS)
