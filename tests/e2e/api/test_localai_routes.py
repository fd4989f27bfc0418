"""LocalAI's own routes and flags, against a gallery on loopback."""

import json
import os
import threading

import pytest

from tests.gallery.mock_hub import serving
from tests.gallery.sites import host, model, publish
from tests.support.models.puppet import write_puppet
from tests.support.server import COMPLETIONS, podium, running_server
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    weights = write_puppet(tmp_path_factory.mktemp("site") / "hi.gguf", ["Hi"]).read_bytes()
    with serving({}) as site:
        site.weights = weights
        publish(
            site,
            model("hi", host(site, "hi.gguf", weights)) | {"size": "2MB", "tags": ["chat"]},
            model("vast", host(site, "vast.gguf"), backend="vllm") | {"size": "900TB"},
        )
        yield site


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return os.environ | {"XDG_CACHE_HOME": str(cache), "no_proxy": "127.0.0.1"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, site, environment):
    galleries = json.dumps([{"name": "team", "url": f"{site.url}/index.yaml"}])
    folder = tmp_path_factory.mktemp("models")
    with running_server(folder, env=environment | {"GALLERIES": galleries}) as server:
        yield server


def outcome(server, path, **body):
    status = server.whole(path, **body)["status"]
    eventually(lambda: server.http.get(status).json()["processed"])
    return server.http.get(status).json()


def test_the_galleries_and_what_they_offer_are_listed(server, site):
    offers = {offer["name"]: offer for offer in server.http.get("/models/available").json()}
    found = server.http.get("/models/available", params={"term": "team CHAT"}).json()

    address = {"name": "team", "url": f"{site.url}/index.yaml"}
    assert server.http.get("/models/galleries").json() == [address]
    assert (offers["hi"]["fits"], offers["hi"]["needs"]) == (True, None)
    assert (offers["vast"]["fits"], offers["vast"]["needs"]) == (False, "backend vllm")
    assert "smollm2-360m" in offers
    assert [(offer["id"], offer["gallery"]) for offer in found] == [("team@hi", address)]


def test_a_model_is_installed_used_watched_and_deleted(server):
    overrides = {"parameters": {"temperature": 0}, "context_size": 77}

    job = outcome(server, "/models/apply", id="team@hi", name="mine", overrides=overrides)

    assert (job["message"], job["progress"], job["error"]) == ("completed", 100, None)
    assert server.http.get("/backend/monitor?model=mine").status_code == 404
    assert server.complete("mine", "x").text == "Hi"
    monitor = server.http.request("GET", "/backend/monitor", json={"model": "mine"}).json()
    assert (monitor["state"], monitor["memory"]["total"] > 10e6) == (2, True)
    system = server.http.get("/system").json()
    assert {"id": "mine", "backend": "llama-cpp"} in system["loaded_models"]

    assert outcome(server, "/models/delete/mine")["deletion"]

    server.wait_for_log("mine: unloaded as it is no longer served")
    assert not (server.folder / "hi.gguf").exists()


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ({"id": "vast"}, "needs backend vllm"),
        ({"id": "vost"}, "vast"),
        ({"id": "a/b/c/d"}, "a/b/c/d"),
    ],
)
def test_a_job_that_fails_says_why(server, body, says):
    job = outcome(server, "/models/apply", **body)

    assert says in job["error"]
    assert job["message"] == f"error: {job['error']}"


def test_a_request_reaches_no_private_address_or_file_that_was_not_allowed(server, tmp_path):
    (tmp_path / "local.yaml").write_text("name: local")
    with serving({"a.yaml": b"name: a"}) as other:
        file = {"filename": "a.bin", "uri": f"{other.url}/a.bin"}
        bodies = [
            {"url": f"{other.url}/a.yaml"},
            {"id": "hi", "files": [file]},
            {"id": "hi", "overrides": {"download_files": [file]}},
            {"id": "hi", "overrides": {"draft_model": file["uri"]}},
            {"url": (tmp_path / "local.yaml").as_uri()},
        ]

        errors = [outcome(server, "/models/apply", **body)["error"] for body in bodies]

        assert [error for error in errors if "a request may not" not in error] == []
        assert other.requests == []


def test_a_job_can_be_cancelled_while_it_runs_and_while_it_waits(server, site):
    reached, go_on = threading.Event(), threading.Event()

    class Slow(dict):
        def get(self, name, content):
            if name == "hi.gguf":
                reached.set()
                go_on.wait(30)
            return content

    site.served_instead = Slow()
    jobs = [server.whole("/models/apply", id="hi", name=name)["status"] for name in "ab"]
    assert reached.wait(30)

    for status in jobs:
        server.whole(f"{status}/cancel")
    go_on.set()

    eventually(lambda: all(server.http.get(status).json()["cancelled"] for status in jobs))
    assert not {"a.yaml", "b.yaml"} & {path.name for path in server.folder.iterdir()}
    assert server.http.get("/models/jobs/none").status_code == 404


def test_files_that_a_yaml_names_by_uri_are_fetched_once_and_checked(server, site):
    file = host(site, "by-uri.gguf", site.weights)
    wrong = file | {"filename": "wrong.gguf", "sha256": "0" * 64}

    name = server.add_model(file["uri"])
    assert server.complete(name, "x").text == "Hi"
    site.requests.clear()
    assert (server.complete(name, "x").text, site.requests) == ("Hi", [])
    refused = server.add_model("wrong.gguf", download_files=[wrong])
    error = server.post(COMPLETIONS, model=refused, prompt="x").json()["error"]

    assert "does not match its checksum" in error["message"]
    assert not (server.folder / "wrong.gguf").exists()


def test_tokens_edits_and_the_version(server):
    template = {"edit": "{{.Instruction}}: {{.Input}}"}
    name = server.add_puppet(["Fixed"], {"template": template})

    tokens = server.whole("/v1/tokenize", model=name, content="hé")["tokens"]
    edit = server.whole("/edits", model=name, instruction="Fix", input="teh", echo=True)

    assert tokens == list("hé".encode())
    assert server.whole("/v1/detokenize", model=name, tokens=tokens) == {"content": "hé"}
    assert (edit["object"], edit["choices"][0]["text"]) == ("edit", "Fix: tehFixed")
    assert server.http.get("/version").json()["version"] == podium("--version").stdout.strip()


def test_a_models_card_says_what_it_can_do_without_loading_it(server):
    name = server.add_puppet(["Hi"], {"context_size": 321, "description": "Says hi."})
    (server.folder / "nick.yaml").write_text(f"name: nick\nalias: {name}")
    absent = server.add_model("absent.gguf", context_size=55)

    def cards():
        return {card["id"]: card for card in server.http.get("/v1/models").json()["data"]}

    eventually(lambda: cards()[name]["capabilities"])

    nick = cards()[name] | {"id": "nick", "alias_of": name}
    assert cards()["nick"] == nick == server.http.get("/models/nick").json()
    assert cards()[name]["context_length"] == 321
    assert {"chat", "tools", "structured_output"} <= set(cards()[name]["capabilities"])
    assert (cards()[absent]["context_length"], cards()[absent]["capabilities"]) == (55, None)
    assert f"{name}: loaded" not in server.log


@pytest.mark.slow
def test_a_compose_files_variables_install_at_the_start(tmp_path, site, environment):
    site.files["base.yaml"] = json.dumps({"config_file": "parameters: {model: hi.gguf}"}).encode()
    files = [host(site, "hi.gguf", site.weights)]
    wanted = [{"url": f"{site.url}/base.yaml", "name": "gpt-4", "files": files}, {"id": "absent"}]
    (tmp_path / "more.yaml").write_text("- {name: extra, parameters: {model: hi.gguf}}")
    (tmp_path / ".env").write_text("LOCALAI_DISABLE_GALLERY_ENDPOINT=true")
    variables = {"PRELOAD_MODELS": json.dumps(wanted), "CONFIG_FILE": str(tmp_path / "more.yaml")}

    with running_server(tmp_path / "models", env=environment | variables, cwd=tmp_path) as server:
        answers = [server.complete(name, "x", temperature=0).text for name in ("gpt-4", "extra")]

        assert answers == ["Hi", "Hi"]
        assert "A model to preload was skipped" in server.log
        assert server.post("/models/apply", id="hi").status_code in (404, 405)


def test_a_script_that_reloads_the_folder_goes_on(server):
    assert server.whole("/models/reload")["success"] is True
