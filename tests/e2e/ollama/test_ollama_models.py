"""Listing, showing, loading and unloading models, and embeddings."""

import math
import re
from datetime import UTC, datetime

import pytest

from tests.support.models.puppet import CHATML
from tests.support.models.tiny_bert import POSITIONS, WIDTH, write_tiny_bert
from tests.support.ollama import CHAT, GENERATE, SHOW, chat, listed, loaded, refusal, warned
from tests.support.server import HELLO, running_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

EMBED = "/api/embed"


@pytest.fixture(scope="module")
def embedder(server):
    return server.add_model(write_tiny_bert(server.folder / "bert.gguf").name)


def seconds_left(server, model):
    expires_at = datetime.fromisoformat(loaded(server)[f"{model}:latest"]["expires_at"])
    return (expires_at - datetime.now(UTC)).total_seconds()


def num_loads(server, model):
    counts = server.http.get("/v1/backend/ps").json()["models"]
    return next(count["loads"] for count in counts if count["name"] == model)


def test_the_root_answers_clients_and_browsers(server):
    page = server.http.get("/", headers={"accept": "text/html,*/*;q=0.8"})

    assert server.http.get("/").text == "Ollama is running"
    assert "<title>Podium</title>" in page.text
    assert page.headers["vary"] == "Accept"
    assert {server.http.head(path).status_code for path in ("/", "/api/tags", "/api/version")} == {
        200
    }
    assert [*map(int, server.http.get("/api/version").json()["version"].split("."))] > [0, 6, 4]


def test_tags_describe_every_model_and_load_none(server, embedder):
    (server.folder / "damaged.gguf").write_bytes(b"GGUF")
    server.add_model("absent.gguf", name="absent")
    model = server.add_puppet(["Hi"], {"name": "tagged:1b"})

    entries = listed(server)

    entry = entries[model]
    assert next(iter(entries)) == entry["name"] == model
    assert entry["capabilities"] == ["completion", "tools"]
    assert entry["details"]["family"] == "llama"
    assert entry["details"]["context_length"] == 32768
    assert re.fullmatch(r"[\d.]+[KM]", entry["details"]["parameter_size"])
    assert entries[f"{embedder}:latest"]["capabilities"] == ["embedding"]
    assert entries[f"{embedder}:latest"]["size"] == (server.folder / "bert.gguf").stat().st_size
    assert {"damaged.gguf:latest", "absent:latest"} <= entries.keys()
    for one in entries.values():
        assert re.fullmatch("[0-9a-f]{64}", one["digest"])
        assert None not in one["details"].values()
    assert model not in loaded(server)
    for name in ("damaged.gguf", "absent"):
        assert "general.architecture" in server.whole(SHOW, model=name)["model_info"]


def test_show_gives_the_files_metadata_and_the_yamls_settings(server):
    config = {"context_size": 600, "stopwords": ['a "b"\n', "c"], "parameters": {"top_p": 0.5}}
    model = server.add_puppet(["Hi"], config)

    shown = server.whole(SHOW, model="", name=model)
    verbose = server.whole(SHOW, model=model, verbose=True)
    copilot = server.http.post(
        SHOW, json={"model": model}, headers={"user-agent": "GitHubCopilotChat/1"}
    )

    assert [(line[:31].rstrip(), line[31:]) for line in shown["parameters"].split("\n")] == [
        ("num_ctx", "600"),
        ("temperature", "0"),
        ("top_p", "0.5"),
        ("stop", r'"a \"b\"\n"'),
        ("stop", '"c"'),
    ]
    info = shown["model_info"]
    assert (info["llama.context_length"], info["tokenizer.ggml.tokens"]) == (32768, None)
    assert info["general.parameter_count"] == sum(math.prod(t["shape"]) for t in shown["tensors"])
    assert "Hi" in verbose["model_info"]["tokenizer.ggml.tokens"]
    assert shown["template"] == CHATML
    assert "tokenizer.chat_template" not in info
    assert copilot.json()["model_info"]["general.basename"] == model
    assert "not found" in refusal(server, SHOW, 404, model="nothing")


def test_keep_alive_holds_until_the_model_is_unloaded(server):
    model = server.add_puppet(["Hi"])

    loading = server.post(GENERATE, model=model, keep_alive="1h30m")
    chat(server, model)
    assert 5300 < seconds_left(server, model) <= 5400
    chat(server, model, keep_alive="-1s")
    assert seconds_left(server, model) > 290 * 365 * 86400
    chat(server, model, keep_alive=90.5)
    assert 30 < seconds_left(server, model) <= 90.5
    unloading = [server.whole(CHAT, model=model, messages=[], keep_alive="0s") for _ in range(2)]

    assert f"{model}:latest" not in loaded(server)
    assert loading.headers["content-type"] == "application/json"
    assert (loading.json()["done"], loading.json()["done_reason"]) == (True, "load")
    assert [reply["done_reason"] for reply in unloading] == ["unload"] * 2
    chat(server, model)
    assert seconds_left(server, model) > 100


@pytest.mark.parametrize("keep_alive", [0, "50ms"])
def test_a_short_keep_alive_unloads_after_the_reply(server, keep_alive):
    model = server.add_puppet(["Hi"])

    reply = server.whole(CHAT, model=model, messages=HELLO, stream=False, keep_alive=keep_alive)

    assert reply["message"]["content"] == "Hi"
    server.wait_for_log(f"{model}: unloaded after")
    assert f"{model}:latest" not in loaded(server)


def test_num_ctx_reloads_only_a_model_that_holds_less(server):
    model = server.add_puppet(["Hi"], {"context_size": 512})
    long = [{"role": "user", "content": "a" * 700}]

    for size in (512, 256, 0):
        chat(server, model, options={"num_ctx": size})
    assert num_loads(server, model) == 1
    assert chat(server, model, long, options={"num_ctx": 1024})["warnings"] == []
    chat(server, model, long, options={"num_ctx": 800})
    assert server.chat(model, long).text == "Hi"
    assert (num_loads(server, model), loaded(server)[f"{model}:latest"]["context_length"]) == (
        2,
        1024,
    )
    capped = chat(server, model, options={"num_ctx": 10**6})
    assert "holds 32768 tokens" in warned(capped)["value_adjusted"]
    assert num_loads(server, model) == 3

    server.whole(GENERATE, model=model, keep_alive=0)
    assert "holds 512" in refusal(server, CHAT, 400, model=model, messages=long)


def test_embeddings_are_those_of_openais_dialect(server, embedder):
    texts = ["a", "b c"]
    expected = server.whole("/v1/embeddings", model=embedder, input=texts)

    reply = server.whole(EMBED, model=embedder, input=texts, keep_alive=600)
    old = server.whole("/api/embeddings", model=embedder, prompt="a")

    assert reply["embeddings"] == [item["embedding"] for item in expected["data"]]
    assert old["embedding"] == pytest.approx(reply["embeddings"][0], abs=1e-3)
    assert reply["prompt_eval_count"] == expected["usage"]["prompt_tokens"]
    assert reply["total_duration"] > reply["load_duration"] > 0
    assert seconds_left(server, embedder) <= 600
    assert server.whole(EMBED, model=embedder)["embeddings"] == []
    assert len(server.whole(EMBED, model=embedder, input=["", "a"])["embeddings"]) == 2
    assert server.whole("/api/embeddings", model=embedder)["embedding"] == []
    assert "does not support chat" in refusal(server, CHAT, 400, model=embedder, messages=HELLO)


def test_embed_cuts_vectors_and_texts(server, embedder):
    long = "a " * POSITIONS

    (short,) = server.whole(EMBED, model=embedder, input="a", dimensions=4)["embeddings"]
    wide = server.whole(EMBED, model=embedder, input=long, dimensions=10**6)

    assert (len(short), math.hypot(*short)) == (4, pytest.approx(1))
    assert len(wide["embeddings"][0]) == WIDTH
    assert warned(wide).keys() == {"input_truncated", "field_ignored"}
    assert refusal(server, EMBED, 400, model=embedder, input=long, truncate=False)
    assert refusal(server, "/api/embeddings", 400, model=embedder, prompt=long)


def test_the_host_check_covers_these_routes(server):
    response = server.http.get("/api/tags", headers={"host": "other.example"})

    assert (response.status_code, type(response.json()["error"])) == (403, str)


def test_keys_limits_and_a_prefix_cover_these_routes(tmp_path):
    flags = (
        "--api-keys",
        "user",
        "--admin-keys",
        "boss",
        "--root-path",
        "/api",
        "--max-queue",
        "1",
    )
    with running_server(tmp_path, *flags, "--upload-limit", "1") as server:
        model = server.add_puppet(["a"], {"context_size": 30000}, loop=True)
        short = {"options": {"num_predict": 1}}
        assert server.http.head("/").status_code == 200
        assert "key" in refusal(server, SHOW, 401, model=model)

        server.http.headers["authorization"] = "Bearer user"
        assert "admin key" in warned(chat(server, model, **short, keep_alive=0))["field_ignored"]
        assert "admin key" in refusal(server, GENERATE, 403, model=model, keep_alive=0)
        assert f"{model}:latest" in loaded(server)
        assert "--upload-limit" in refusal(server, GENERATE, 413, model=model, prompt="a" * 2**21)
        ours, ollamas = (
            server.http.get(f"{start}/version").json() for start in ("/api", "/api/api")
        )
        assert ours == server.http.get("/v1/version").json() != ollamas

        server.http.headers["authorization"] = "Bearer boss"
        with server.http.stream("POST", GENERATE, json={"model": model, "prompt": "Hi"}) as stream:
            lines = stream.iter_lines()
            next(lines)
            assert refusal(server, GENERATE, 503, model=model, prompt="Hi")
            (request,) = server.http.get("/v1/backend/requests").json()["requests"]
            server.whole("/v1/backend/cancel", id=request["id"])
            *_, last = lines
        assert last.startswith('{"error":"')
        server.whole(GENERATE, model=model, keep_alive=0)
        eventually(lambda: not loaded(server))


def test_show_gives_stored_texts_and_a_modelfile_of_them(server):
    messages = [{"role": "user", "content": "Hi"}]
    config = {"system_message": "Be\nbrief.", "messages": messages, "license": "MIT"}
    model = server.add_puppet(["Hi"], config | {"stopwords": [" END"]})

    shown = server.whole(SHOW, model=model)
    altered = server.whole(SHOW, model=model, system="Other", options={"stop": ["x"]})

    assert (shown["system"], shown["messages"], shown["license"]) == ("Be\nbrief.", messages, "MIT")
    assert shown["modelfile"] == (
        f'FROM {model}:latest\nSYSTEM """Be\nbrief."""\nPARAMETER temperature 0\n'
        'PARAMETER stop """ END"""\nMESSAGE user Hi\nLICENSE MIT\n'
    )
    assert (altered["system"], altered["parameters"].split()[-2:]) == ("Other", ["stop", '"x"'])
