"""Where a model's YAML names the recording whose voice it speaks in."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

# LocalAI has moved the key twice, and reads only the place of its day. The newest is first.
VOICE_KEYS = (("tts", "audio_path"), ("tts", "vall-e", "audio_path"), ("vall-e", "audio_path"))


def written_voices(config: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    """The value of each of these keys that is set. The first is in force."""
    values = {key: _look_up(config, key) for key in VOICE_KEYS}
    return {key: value for key, value in values.items() if value not in (None, "")}


def voice_places(written: str, model_file: str) -> list[PurePosixPath]:
    """Most backends look beside the model's file, and some in the models folder."""
    return [PurePosixPath(model_file).parent / written, PurePosixPath(written)]


def _look_up(value: Any, key: tuple[str, ...]) -> Any:
    for step in key:
        value = value.get(step) if isinstance(value, Mapping) else None
    return value
