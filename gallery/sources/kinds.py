"""What an entry is for. Its config says so more surely than its tags, which are often wrong."""

import re
from collections.abc import Mapping
from typing import Any

from gallery.sources.entry import Entry
from gallery.yaml_reader import resolve

# Each kind's `known_usecases`, the words in the names of its backends, and its tags.
_SIGNS = {
    "rerank": ("rerank", "rerankers", "rerank reranker"),
    "embeddings": ("embeddings", "embeddings sentencetransformers", "embeddings embedding"),
    "transcription": (
        "transcript",
        "whisper whisperx asr parakeet",
        "transcription transcript speech-recognition speech-to-text asr stt",
    ),
    "speech": ("tts", "piper tts kokoro kokoros coqui bark", "tts text-to-speech"),
    "images": ("image", "diffusers stablediffusion", "text-to-image image-generation"),
    "chat": ("chat completion", "llama vllm sglang mlx", "chat llm"),
}
# What a chat model is good at, by its tags or by the words of its name.
_TRAITS = {
    "vision": "vision vl vlm",
    "code": "code coding coder",
    "reasoning": "reasoning thinking",
    "tools": "tools function-calling fcall",
}
_WORD = re.compile(r"[a-z]+")


def kinds_of(entry: Entry, config: Mapping[str, Any]) -> list[str]:
    tags, words = {tag.lower() for tag in entry.tags}, set(_WORD.findall(entry.name.lower()))
    listed = config.get("known_usecases")
    items = listed if isinstance(listed, list) else [listed]
    uses = {str(item).lower().removeprefix("flag_") for item in items if item}
    backend = set(_WORD.findall(str(config.get("backend") or "").lower()))

    def signed(column: int, given: set[str]) -> list[str]:
        return [kind for kind, row in _SIGNS.items() if not given.isdisjoint(row[column].split())]

    if resolve(config.get("reranking")) is True:
        kinds = ["rerank"]
    elif resolve(config.get("embeddings")) is True:
        # An embedder's base document is often that of its family's chat model.
        chats = "chat" in uses and "embed" not in entry.name.lower()
        kinds = ["embeddings", "chat"] if chats else ["embeddings"]
    elif uses - {"vision", "tokenize"}:
        kinds = signed(0, uses)
    else:
        is_gguf = not backend and ".gguf" in str(config.get("parameters")).lower()
        is_imported = not backend and entry.podium_import is not None
        kinds = (
            signed(1, backend)[:1]
            or signed(2, tags)
            or (["chat"] if is_gguf or is_imported else [])
        )
    if "chat" not in kinds:
        return kinds
    signs = tags | words | uses | ({"vision"} if config.get("mmproj") else set())
    return kinds + [trait for trait, some in _TRAITS.items() if not signs.isdisjoint(some.split())]
