"""Rewrite the routes in docs/reference/http-api.md: `python -m scripts.http_reference`.

The routes come from a real server's OpenAPI document. That has no sentence on most of them, so
`PURPOSES` has one for each, and a route without one stops the script.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx

from scripts.generated import table, with_generated

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference" / "http-api.md"

STREAM_TYPES = {"text/event-stream", "application/x-ndjson"}
RESPONSES, MESSAGES = (
    f"responses-and-messages.md#{anchor}"
    for anchor in ("openais-responses-api", "anthropics-messages-api")
)
PURPOSES = {
    "Text": {
        "POST /v1/chat/completions": "Answers a [chat](#fields-of-chats-and-completions).",
        "POST /v1/completions": "Continues a `prompt`: a text, token ids, or a list of either.",
        "POST /v1/engines/{model}/completions": "The same, with the model in the path.",
        "POST /v1/responses": f"Answers in [OpenAI's Responses API]({RESPONSES}).",
        "GET /v1/responses/{response_id}": "Gives a stored response.",
        "DELETE /v1/responses/{response_id}": "Deletes a stored response.",
        "POST /v1/messages": f"Answers in [Anthropic's Messages API]({MESSAGES}).",
        "POST /v1/messages/count_tokens": "Counts the tokens of such a request.",
        "POST /v1/edits": "Edits a text, as [in LocalAI](localai.md#localais-routes).",
        "POST /infill": "[Fills in the middle](../guides/editors.md), as llama-server does.",
        "POST /completion": "Continues a `prompt`, as llama-server does.",
        "GET /props": "Gives a model's context length and chat template, as llama-server does.",
        "POST /v1/explain": "[Explains](#explain) what would be done with a request.",
        "POST /v1/tokenize": "Turns `content` into [`tokens`](#tokens).",
        "POST /v1/detokenize": "Turns `tokens` into `content`.",
    },
    "Embeddings, speech and images": {
        "POST /v1/embeddings": "Turns texts into [vectors](../guides/embeddings.md).",
        "POST /v1/engines/{model}/embeddings": "The same, with the model in the path.",
        "POST /v1/rerank": "[Ranks documents](../guides/embeddings.md#rerank-documents).",
        "POST /v2/rerank": "The same.",
        "POST /v1/audio/transcriptions": "[Transcribes](../guides/speech.md#speech-to-text) audio.",
        "POST /v1/audio/translations": "Transcribes audio into English.",
        "POST /v1/audio/speech": "[Speaks](../guides/speech.md#text-to-speech) a text.",
        "POST /tts": "The same, under LocalAI's name.",
        "POST /v1/images/generations": "Draws [images](../guides/images.md).",
        "GET /generated-images/{name}": "Gives an image that was drawn.",
    },
    "Managing models": {
        "GET /v1/models": "Lists the [models](#the-list-of-models), whether loaded or not.",
        "GET /v1/models/{name}": "Describes one model.",
        "GET /v1/backend/ps": "Lists [what is loaded](../guides/monitoring.md).",
        "GET /v1/backend/monitor": "Gives the state and memory of the `model` in the query.",
        "POST /v1/backend/load": "Loads the body's `model`, and answers when it is ready.",
        "POST /v1/backend/shutdown": "Unloads the body's `model` once its requests have finished, "
        "or at once with `force`.",
        "GET /v1/backend/requests": "Lists the "
        "[requests in flight](../guides/monitoring.md#see-the-requests-in-flight).",
        "POST /v1/backend/cancel": "Cancels the request that has the body's `id`.",
        "GET /v1/backend/problems": "Says why some files of the folder give no model.",
        "GET /v1/backend/config": "Gives the YAML's `file` and `text` for the query's `model`.",
        "POST /v1/backend/doctor": "Gives the [doctor's report](doctor.md#the-json-report).",
        "POST /v1/models/reload": "Rereads the folder, which Podium also does by itself.",
    },
    "Installing models": {
        "GET /models/available": "Lists the galleries' entries.",
        "GET /models/galleries": "Lists the galleries.",
        "GET /models/memory": "Says [whether an entry would fit](installs.md#before-an-install).",
        "GET /models/installed": "Lists the models that an install has made.",
        "POST /models/apply": "Starts a [job](localai.md#localais-routes) that installs a model.",
        "POST /models/delete/{name}": "Starts a job that removes a model.",
        "GET /models/jobs": "Lists the jobs.",
        "GET /models/jobs/{uuid}": "Gives one job's progress.",
        "POST /models/jobs/{uuid}/cancel": "Cancels a job.",
        "GET /models/unfinished": "Lists [unfinished installs](installs.md#unfinished-installs).",
        "POST /models/unfinished/{name}/resume": "Starts a job that finishes one.",
        "POST /models/unfinished/{name}/discard": "Starts a job that deletes what it downloaded.",
    },
    "Ollama's API": {
        "POST /api/chat": "Answers a chat in [Ollama's API](ollama-api.md).",
        "POST /api/generate": "Answers a `prompt`, or fills in the middle before a `suffix`.",
        "POST /api/embed": "Turns texts into vectors.",
        "POST /api/embeddings": "Turns one `prompt` into a vector.",
        "GET /api/tags": "Lists the models.",
        "GET /api/ps": "Lists the loaded models.",
        "POST /api/show": "Describes one model.",
        "GET /api/version": "Gives the release of Ollama whose API this is.",
        "POST /api/pull": "[Installs](ollama-api.md#managing-models) a model.",
        "POST /api/create": "Makes a model of another, or of uploaded files.",
        "POST /api/copy": "Gives a model a second name.",
        "DELETE /api/delete": "Removes a model.",
        "HEAD /api/blobs/{digest}": "Says whether a file is here.",
        "POST /api/blobs/{digest}": "Uploads a file, for a model that is to be made.",
    },
    "The server": {
        "GET /healthz": "Answers 200 while the server runs.",
        "GET /readyz": "Answers 503 while `--load-to-memory` is at work, and then 200.",
        "GET /v1/health": "The same, under llama-server's name.",
        "GET /metrics": "Gives the [metrics](../guides/monitoring.md#collect-metrics).",
        "GET /v1/system": "Lists the backends and the loaded models.",
        "GET /v1/version": "Gives Podium's version.",
        "GET /openapi.json": "Describes every route, with its body, replies and errors.",
    },
}


def served_document() -> Any:
    command = [sys.executable, "-m", "orchestrator", "run", "--address", "127.0.0.1:0"]
    # No variable or .env file may turn a route off, or ask for a key.
    environment = {"PATH": os.defpath, "PYTHONPATH": str(ROOT)}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, cwd=folder, env=environment, stderr=subprocess.PIPE, encoding="utf-8"
        ) as server,
    ):
        try:
            log = ""
            for line in server.stderr or ():
                if found := re.search(r"Listening on (\S+)", log := log + line):
                    return httpx.get(f"{found[1]}/openapi.json", timeout=60, trust_env=False).json()
            raise RuntimeError(f"The server did not start:\n{log}")
        finally:
            server.terminate()


def row(route: str, purpose: str, operation: Any) -> tuple[str, ...]:
    streams = not STREAM_TYPES.isdisjoint(operation["responses"]["200"].get("content", {}))
    return f"`{route}`", purpose, ", ".join([*operation.get("tags", ()), *["streams"] * streams])


def updated(page: str) -> str:
    operations = {
        f"{method.upper()} {path}": operation
        for path, methods in served_document()["paths"].items()
        for method, operation in methods.items()
    }
    if odd := operations.keys() ^ {route for routes in PURPOSES.values() for route in routes}:
        raise LookupError(f"Add these routes to PURPOSES, or remove them from it: {sorted(odd)}")
    paragraphs = []
    for title, routes in PURPOSES.items():
        rows = [row(route, purpose, operations[route]) for route, purpose in routes.items()]
        paragraphs += [f"### {title}", table(["Route", "What it does", "Notes"], rows)]
    return with_generated(page, "http_reference.py", paragraphs)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
