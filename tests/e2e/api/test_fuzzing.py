"""No request body gives a 500: schemathesis, seeded, on each route that takes one."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import jsonschema
import numpy as np
import pytest
from hypothesis import strategies

from tests.support.models.infill import CODE_FAMILIES
from tests.support.models.media import (
    audio_file,
    ljspeech,
    needs,
    whisper_tiny,
    write_tiny_pipeline,
)
from tests.support.models.tiny_bert import write_tiny_bert
from tests.support.server import CHAT, COMPLETIONS, HELLO, running_server
from tests.support.waiting import eventually

OFFLINE = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "support" / "offline")}
APPLY = "/models/apply"
CANCEL = "/v1/backend/cancel"
PULL, CREATE, COPY = "/api/pull", "/api/create", "/api/copy"
ABSENT = "in-no-gallery"
SCALE = int(os.environ.get("PODIUM_TEST_FUZZ_SCALE", "1"))
SILENCE = object()  # made when it is sent, since that needs an extra
RECORDING = {"file": SILENCE, "language": "", "stream": False, "translate": False}

# Each route's model, its number of cases, and a body that it answers.
FUZZED = {
    CHAT: ("text", 50, {"messages": HELLO}),
    COMPLETIONS: ("text", 50, {}),
    "/v1/explain": ("text", 20, {}),
    "/v1/engines/{model}/completions": ("text", 10, {}),
    "/completion": ("text", 25, {"prompt": "Hi"}),
    "/infill": ("text", 25, {"input_prefix": "a", "input_suffix": "b"}),
    "/v1/edits": ("text", 15, {"instruction": "Mend it."}),
    "/v1/responses": ("text", 40, {"input": "Hi"}),
    "/v1/messages": ("text", 40, {"messages": HELLO, "max_tokens": 8}),
    "/v1/messages/count_tokens": ("text", 15, {"messages": HELLO}),
    "/v1/tokenize": ("text", 15, {"content": "Hi"}),
    "/v1/detokenize": ("text", 15, {"tokens": [1]}),
    "/v1/backend/load": ("text", 10, {}),
    "/v1/backend/shutdown": ("text", 10, {}),
    CANCEL: ("text", 10, {}),
    "/v1/backend/doctor": ("text", 10, {}),
    "/v1/embeddings": ("embedder", 30, {"input": "a"}),
    "/v1/engines/{model}/embeddings": ("embedder", 10, {"input": "a"}),
    "/v1/rerank": ("reranker", 30, {"query": "a", "documents": ["b"]}),
    "/v2/rerank": ("reranker", 10, {"query": "a", "documents": ["b"]}),
    "/v1/audio/transcriptions": ("ears", 30, RECORDING),
    "/v1/audio/translations": ("ears", 10, RECORDING),
    "/v1/audio/speech": ("mouth", 30, {"input": "Hi"}),
    "/tts": ("mouth", 10, {"input": "Hi"}),
    "/v1/images/generations": ("painter", 30, {"prompt": "a cat"}),
    "/api/chat": ("text", 30, {"messages": HELLO}),
    "/api/generate": ("text", 30, {"prompt": "Hi"}),
    PULL: ("text", 10, {}),
    CREATE: ("text", 25, {"files": {}, "adapters": {}, "draft_files": {}, "quantize": ""}),
    COPY: ("text", 10, {"destination": "fuzzed-copy"}),
    "/api/show": ("text", 10, {}),
    "/api/embed": ("embedder", 15, {"input": "a"}),
    "/api/embeddings": ("embedder", 10, {"prompt": "a"}),
    APPLY: ("text", 30, {"id": ABSENT}),
}
EXTRAS = {"ears": ["av", "pywhispercpp"], "mouth": ["av", "piper"], "painter": ["diffusers"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("models"), env=OFFLINE) as server:
        yield server


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


@functools.cache
def model_of(server, kind):
    folder = server.folder
    match kind:
        case "text":
            config = {"context_size": 2048, "parameters": {"max_tokens": 8}}
            return server.add_puppet(["Hi", " there"], config, vocab=CODE_FAMILIES["qwen"].vocab)
        case "embedder" | "reranker":
            file = write_tiny_bert(folder / f"{kind}.gguf", classifier=kind == "reranker")
        case "painter":
            write_tiny_pipeline(file := folder / kind)
        case "ears":
            (file := folder / whisper_tiny().name).symlink_to(whisper_tiny())
        case "mouth":
            (file := folder / ljspeech().name).symlink_to(ljspeech())
            Path(f"{file}.json").symlink_to(f"{ljspeech()}.json")
    return server.add_model(file.name, step=1) if kind == "painter" else server.add_model(file.name)


def tamed(body, path, model):
    """The same body, but past the 404 of a made-up name, quick to answer, and with no address."""
    if path == APPLY:
        named = [key for key in ("id", "url", "config_url") if isinstance(body.get(key), str)]
        return body | {key: ABSENT if key == "id" else "" for key in named}
    if path in (PULL, CREATE, COPY):  # a model that is here is pulled from nowhere
        own = {PULL: {"model": model}, CREATE: {"model": "fuzzed", "from": model}}
        names = ("model", "name", "from", "source")
        others = {key: value for key, value in body.items() if key.lower() not in names}
        return others | own.get(path, {"source": model})
    if isinstance(body.get("model", ""), str):
        body = body | {"model": model}
    if "ignore_eos" in body or "logit_bias" in body:
        body = body | {"max_completion_tokens": 8}
        body |= {key: 8 for key in ("max_tokens", "max_output_tokens", "n_predict") if key in body}
    if isinstance(options := body.get("options"), dict):
        body = body | {"options": options | {"num_predict": 8}}
    if "images" in path:
        counts = [key for key in ("n", "step", "steps") if type(body.get(key)) is int]
        body = body | {"size": "64x64"} | {key: min(body[key], 2) for key in counts}
    if body.get("file") is SILENCE:
        body = body | {"file": audio_file(np.zeros(1600), 16_000)}
    return body


@pytest.mark.slow
def test_each_route_that_takes_a_body_is_fuzzed(document):
    paths = document["paths"]

    assert {path for path in paths if "requestBody" in paths[path].get("post", {})} == set(FUZZED)


@pytest.mark.slow
def test_the_fuzzed_servers_environment_reaches_no_host(server):
    connect = f"import urllib.request; urllib.request.urlopen('{server.url}/healthz')"

    ended = subprocess.run(
        [sys.executable, "-c", connect], env=OFFLINE, capture_output=True, check=False
    )

    assert b"allows no network" in ended.stderr


@pytest.mark.parametrize(
    "path", [pytest.param(path, marks=needs(*EXTRAS.get(FUZZED[path][0], []))) for path in FUZZED]
)
def test_no_request_gives_a_500_or_an_undescribed_reply(server, document, path):
    import schemathesis

    kind, num_cases, usual = FUZZED[path]
    model = model_of(server, kind)
    operation = schemathesis.openapi.from_dict(document)[path]["POST"]
    modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
    statuses = []

    @hypothesis.seed(1)
    @hypothesis.settings(
        max_examples=num_cases * SCALE,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.one_of(modes), strategies.booleans())
    def ask(case, mended):
        if isinstance(case.body, dict):
            # Few made-up conversations get as far as the model, where the other fields count.
            case.body = tamed(case.body | (usual if mended else {}), path, model)
        if "model" in (case.path_parameters or {}):
            case.path_parameters["model"] = model
        response = case.call(base_url=server.url, timeout=120, allow_redirects=False)
        statuses.append(response.status_code)
        assert response.status_code < 500, response.text
        if path == COPY and not response.content:
            return
        if response.headers["content-type"][0].startswith("text/event-stream"):
            assert '\ndata: {"error"' not in f"\n{response.text}"
            assert "\nevent: error\n" not in f"\n{response.text}"
        if response.headers["content-type"] == ["application/x-ndjson"]:
            assert '\n{"error"' not in f"\n{response.text}"
        if response.headers["content-type"] == ["application/json"]:
            described = document["paths"][path]["post"]["responses"][str(response.status_code)]
            schema = described["content"]["application/json"]["schema"]
            jsonschema.validate(response.json(), schema | {"components": document["components"]})

    ask()

    assert {404 if path == CANCEL else 200, 400} <= set(statuses)
    if path == APPLY:
        eventually(lambda: all(job["processed"] for job in jobs_of(server)))
        assert not [job for job in jobs_of(server) if "unexpectedly" in (job["error"] or "")]


def jobs_of(server):
    return server.http.get("/models/jobs").json().values()
