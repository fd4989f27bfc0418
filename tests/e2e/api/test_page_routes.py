"""The page's files, and the routes that it needs, with no browser."""

import os
from pathlib import Path

import pytest

from tests.support.server import CHAT, HELLO, running_server

pytestmark = pytest.mark.slow


def test_the_page_needs_no_key_and_the_routes_behind_it_do(tmp_path):
    flags = ("--api-keys", "user", "--admin-keys", "boss", "--root-path", "/llm")
    with running_server(tmp_path, *flags) as server:
        server.http.headers["accept"] = "text/html"
        page, script = server.http.get("/llm/"), server.http.get("/llm/web/main.js")
        assert "<title>Podium</title>" in page.text
        assert script.headers["content-type"].startswith("text/javascript")
        assert page.headers["content-security-policy"].startswith("default-src 'none'; ")
        assert "unsafe" not in page.headers["content-security-policy"]
        assert server.http.get("/llm").headers["location"] == "/llm/"
        for path in ("/web/absent.js", "/web/%2e%2e", "/web/..%2f__init__.py", "/web/%00"):
            assert server.http.get(path).status_code in (401, 404)
        assert server.http.get("/llm/web/chat/page.js").status_code == 200
        for path in ("/web/%2e%2e/__init__.py", "/web/chat", "/web/chat/%2e%2e", "/web/%00/a.js"):
            assert server.http.get(path).status_code == 404

        assert server.http.get("/backend/problems").status_code == 401
        server.http.headers["x-api-key"] = "user"
        assert server.http.get("/backend/config?model=a").status_code == 403
        assert server.post("/backend/doctor", model="a").status_code == 403


def test_localais_variable_turns_the_page_off(tmp_path):
    with running_server(tmp_path, env=os.environ | {"LOCALAI_DISABLE_WEBUI": "true"}) as server:
        assert server.http.get("/").text == "Ollama is running"
        server.http.headers["accept"] = "text/html"
        assert [server.http.get(path).status_code for path in ("/", "/web/main.js")] == [404, 404]


@pytest.mark.parametrize(
    ("script", "stop", "source"),
    [
        (["Hi"], "<|endoftext|>", "vocabulary"),
        (["Hi", " END"], " END", "{folder}/{model}.yaml:6"),
        (["Hi", " ASKED"], " ASKED", "request"),
    ],
)
def test_a_reply_names_its_stop_only_when_asked_to(server, script, stop, source):
    model = server.add_puppet(script, {"stopwords": [" END"]})
    body = {"model": model, "messages": HELLO, "stop": " ASKED"}

    (whole,) = server.whole(CHAT, **body, include_stopped_by=True)["choices"]
    (last,) = server.chunks(CHAT, **body, include_stopped_by=True)[-1]["choices"]

    assert whole["stopped_by"] == last["stopped_by"] == stop
    assert stop not in server.post(CHAT, **body).text
    sources = server.explain(**body)["stop_sources"]
    assert sources[stop] == source.format(folder=server.folder, model=model)


def test_the_doctor_of_a_running_server_leaves_its_worker_alone(server):
    model = server.add_puppet(["Hi"], {"contxt_size": 9})
    server.chat(model)

    def own_worker():
        workers = server.http.get("/backend/ps").json()["workers"]
        return next(worker for worker in workers if worker["name"] == model)

    before = own_worker()
    report = server.whole("/backend/doctor", model=model, load=True)
    config = server.http.get("/backend/config", params={"model": model}).json()

    assert [(found["code"], found["line"]) for found in report["findings"]] == [("unknown_key", 1)]
    assert config["text"] == Path(report["findings"][0]["file"]).read_text()
    assert (before["pid"], before["generated_tokens"]) == (own_worker()["pid"], 4)
