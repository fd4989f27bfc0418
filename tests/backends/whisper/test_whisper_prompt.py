from threading import Event

import numpy as np
import pytest

from backends.protocol import worker_pb2 as pb
from tests.support.models.media import audio_file, needs, whisper_tiny

pytestmark = [*needs("av", "pywhispercpp"), pytest.mark.slow]


def test_the_prompt_still_guides_the_second_window(monkeypatch):
    from backends.whisper.model import WhisperModel, native

    prompt, given = "Zoë Przybylski, of Podium.", []
    model = WhisperModel(pb.LoadRequest(model=str(whisper_tiny())), pb.ModelFacts(), False)
    hear = native.whisper_full

    def noting(context, options, *samples):
        pieces = (native.whisper_token_to_bytes(context, one) for one in options.prompt_tokens)
        given.append(b"".join(pieces))
        return hear(context, options, *samples)

    monkeypatch.setattr(native, "whisper_full", noting)
    hum = audio_file(0.01 * np.sin(np.arange(45 * 16_000) / 10), 16_000)

    model.transcribe(pb.TranscribeRequest(audio=hum, prompt=prompt, language="en"), Event())

    assert given[1].startswith(prompt.encode())
