"""What the routes for speech and images refuse with no engine of theirs at hand."""

import openai
import pytest

FILE = ("speech.wav", b"RIFF")


def test_a_text_model_says_what_it_can_do_instead(server):
    model, client = server.add_puppet(["Hi"]), server.openai
    for ask in (
        lambda: client.audio.transcriptions.create(model=model, file=FILE),
        lambda: client.audio.translations.create(model=model, file=FILE),
        lambda: client.audio.speech.create(model=model, input="Hi", voice="alloy"),
        lambda: client.images.generate(model=model, prompt="a cat"),
        lambda: client.embeddings.create(model=model, input="a cat"),
    ):
        with pytest.raises(openai.BadRequestError, match="It can generate text"):
            ask()
    for path in ("transcriptions", "translations", "speech", "generations", "embeddings"):
        server.wait_for_log(f"{path} status=400 model={model} .* error=wrong_kind_of_model")


@pytest.mark.parametrize(
    ("path", "field", "value"),
    [
        ("/v1/audio/speech", "input", ""),
        ("/v1/audio/speech", "input", "a" * 4097),
        ("/v1/audio/speech", "speed", 0),
        ("/v1/audio/speech", "stream_format", "sse"),
        ("/tts", "response_format", "midi"),
        ("/v1/images/generations", "size", "large"),
        ("/v1/images/generations", "size", "100x100"),
        ("/v1/images/generations", "size", "4096x64"),
        ("/v1/images/generations", "n", 11),
        ("/v1/images/generations", "step", 201),
        ("/v1/images/generations", "stream", True),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_value_past_a_limit_is_named(server, path, field, value):
    response = server.post(path, **{"model": "any", "input": "Hi", "prompt": "Hi", field: value})
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"json": {"model": "any"}}, "not a form"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, "cannot be read"),
        ({"files": {"model": (None, "any")}}, "file is required"),
        ({"files": {"model": (None, "any"), "file": (None, "a.wav")}}, "must be a file"),
        ({"files": {"file": FILE}}, "model is required"),
        ({"files": [("file", FILE)] * 2}, "Too many files"),
        ({"files": {"file": FILE}, "data": {"model": "any", "stream": "true"}}, "stream"),
    ],
)
def test_a_wrong_form_is_a_400(server, sent, cause):
    response = server.http.post("/v1/audio/transcriptions", **sent)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_an_unknown_image_is_a_404(server):
    response = server.http.get("/generated-images/absent.png")
    assert (response.status_code, response.json()["error"]["code"]) == (404, "image_not_found")
