"""What sentence-transformers keeps beside a checkpoint: its pooling, and its longest text."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

# Podium's names, by those of sentence-transformers.
POOLING_NAMES = {
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",  # the same vector, once it is normalised
    "cls_token": "cls",
    "max_tokens": "max",
    "lasttoken": "last",
}
KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")


@dataclass(frozen=True)
class SentenceSettings:
    pooling: str | None = None
    max_tokens: int = 0
    lowercase: bool = False
    unknown_modules: tuple[str, ...] = ()


def read_sentence_settings(model: str) -> SentenceSettings:
    paths = {m["type"].rpartition(".")[2]: m["path"] for m in _read(model, "modules.json") or ()}
    if "Pooling" not in paths:
        return SentenceSettings()
    pooling = _read(model, f"{paths['Pooling']}/config.json") or {}
    prefix = "pooling_mode_"
    modes = [key.removeprefix(prefix) for key, on in pooling.items() if on and prefix in key]
    mode = str(pooling.get("pooling_mode") or " and ".join(modes))
    settings = _read(model, "sentence_bert_config.json") or {}
    return SentenceSettings(
        pooling=POOLING_NAMES.get(mode, mode) or "mean",
        max_tokens=int(settings.get("max_seq_length") or 0),
        lowercase=bool(settings.get("do_lower_case")),
        unknown_modules=tuple(name for name in paths if name not in KNOWN_MODULES),
    )


def _read(model: str, name: str) -> Any:
    """None if the checkpoint has no such file."""
    try:
        path = Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))
        return json.loads(path.read_bytes())
    except (FileNotFoundError, EntryNotFoundError):
        return None
