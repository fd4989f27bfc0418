"""Who is let in: keys, and without them Host and Origin."""

import os
import re

import openai
import psutil
import pytest

from tests.support.server import CHAT, HELLO, podium, running_server

USER, SPACED, ADMIN = "user-key-1", "a key with spaces", "admin-key-1"
PAGE = "https://chat.example"
LOAD = "/v1/backend/load"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    flags = ("--admin-keys", ADMIN, "--cors-allow-origins", PAGE, "--debug")
    variables = os.environ | {"API_KEY": f"{USER}, {SPACED}"}
    with running_server(tmp_path_factory.mktemp("models"), *flags, env=variables) as server:
        server.add_puppet(["Hi"], {"name": "puppet"})
        yield server
    assert not [key for key in (USER, SPACED, ADMIN) if key in server.log]


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    flags = ("--allowed-hosts", "llm.example,*.lan.example")
    with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
        yield server


def test_every_route_that_is_not_public_needs_a_key_however_it_is_spelled(locked):
    paths = locked.http.get("/openapi.json", headers=bearer(USER)).json()["paths"]
    public = []

    for pattern, operations in paths.items():
        path = re.sub(r"{\w+}", "puppet", pattern)
        for method, operation in operations.items():
            if operation.get("security") == []:
                public.append(pattern)
                continue
            for spelling in (path, f"{path}/", path.removeprefix("/v1")):
                response = locked.http.request(method, spelling)
                if spelling.startswith("/api/"):  # Ollama's errors are only a message
                    assert response.status_code == 401, spelling
                    assert method == "head" or "A key is needed" in response.json()["error"]
                else:
                    assert refusal(response) == (401, "invalid_api_key"), spelling
                assert response.headers["www-authenticate"] == "Bearer"

    assert {CHAT, "/metrics", "/openapi.json"} <= paths.keys() - public
    assert [path for path in public if path.startswith(("/v1", "/models", "/api"))] == [
        "/v1/health"
    ]
    assert [locked.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert locked.http.get("/no/such/route").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (bearer(USER), 200),
        (bearer(SPACED), 200),
        (bearer(ADMIN), 200),
        ({"authorization": f"bearer {USER}"}, 200),
        ({"x-api-key": USER}, 200),
        (bearer(USER) | {"host": "any.example", "origin": "https://other.example"}, 200),
        (bearer(USER[:-1]), 401),
        (bearer("spaces"), 401),
        ({"authorization": "Bearer"}, 401),
        ({"authorization": f"Basic {USER}"}, 401),
        ({"x-api-key": ""}, 401),
        ({"x-api-key": b"\xff\xfe"}, 401),
    ],
)
def test_a_key_is_a_bearer_token_or_a_header(locked, headers, status):
    assert locked.http.get("/v1/models", headers=headers).status_code == status


def test_the_official_client_and_the_command_line_send_the_key(locked):
    with pytest.raises(openai.AuthenticationError, match="--api-keys"):
        locked.openai.models.list()
    client = locked.openai.with_options(api_key=USER)
    reply = client.chat.completions.create(model="puppet", messages=HELLO)
    address = ("--address", locked.url.removeprefix("http://"))

    assert reply.choices[0].message.content == "Hi"
    assert "puppet" in podium("ps", *address, env=os.environ | {"API_KEY": USER}).stdout


@pytest.mark.parametrize("path", [LOAD, "/backend/load/", "/backend/shutdown"])
def test_loading_and_unloading_need_an_admin_key(locked, path):
    def post(key):
        return locked.http.post(path, json={"model": "absent"}, headers=bearer(key))

    assert refusal(post(USER)) == (403, "admin_key_needed")
    assert refusal(post(ADMIN)) == (404, "model_not_found")
    assert [post(key).headers["x-admin-key-needed"] for key in (USER, "wrong")] == ["true"] * 2
    assert "x-admin-key-needed" not in locked.http.get("/v1/models").headers


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "listing"), [("--api-keys", 401), ("--admin-keys", 200)])
def test_either_kind_of_key_alone_guards_the_admin_routes(tmp_path, flag, listing):
    with running_server(tmp_path, flag, "k") as server:
        assert server.http.get("/v1/models").status_code == listing
        assert server.post(LOAD, model="absent").status_code == 401
        allowed = server.http.post(LOAD, json={"model": "absent"}, headers=bearer("k"))
        assert refusal(allowed) == (404, "model_not_found")


def test_a_refusal_has_the_shape_of_the_routes_dialect(locked):
    body = locked.http.post("/v1/messages").json()

    assert (body["type"], body["error"]["type"]) == ("error", "authentication_error")


def test_cors_is_for_the_listed_origins_and_shows_them_refusals_too(locked, keyless):
    def preflight(server, origin):
        headers = {"origin": origin, "access-control-request-method": "POST"}
        headers["access-control-request-headers"] = "authorization"
        return server.http.options(CHAT, headers=headers).headers

    refused = locked.http.post(CHAT, headers={"origin": PAGE})

    assert preflight(locked, PAGE)["access-control-allow-origin"] == PAGE
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, PAGE)
    assert "access-control-allow-origin" not in preflight(locked, "https://other.example")
    assert "access-control-allow-origin" not in preflight(keyless, "http://localhost:3000")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "localhost.other.example"},
        {"host": "other.example", "origin": "http://other.example"},
        {"host": "other.example", "x-forwarded-host": "localhost"},
        {"x-forwarded-host": "other.example"},
        {"origin": "https://other.example"},
        {"origin": "http://192.0.2.1"},
        {"origin": "null"},
    ],
)
def test_with_no_key_a_foreign_host_or_origin_is_refused(keyless, headers):
    response = keyless.http.post(
        CHAT, content="{}", headers=headers | {"content-type": "text/plain"}
    )

    assert refusal(response) == (403, "foreign_host")
    assert "--allowed-hosts" in response.json()["error"]["message"]
    assert keyless.http.get("/healthz", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "LOCALHOST:8080", "origin": "http://localhost:3000"},
        {"host": "[::1]:8080"},
        {"host": "192.0.2.1:8080", "origin": "http://192.0.2.1:8080"},
        {"host": "llm.example", "origin": "https://llm.example:8443"},
        {"x-forwarded-host": "box.lan.example"},
    ],
)
def test_with_no_key_its_own_names_are_admitted(keyless, headers):
    assert keyless.http.get("/v1/models", headers=headers).status_code == 200


@pytest.mark.parametrize(("key", "name"), [(USER, "key-1"), (SPACED, "key-2"), (ADMIN, "admin-1")])
def test_the_log_names_the_key(locked, key, name):
    locked.http.get("/v1/models", headers=bearer(key) | {"x-request-id": f"of-{name}"})

    assert locked.wait_for_log(rf"id=of-{name} .*key=(\S+)")[1] == name


def test_only_the_controller_listens_on_the_network(locked):
    locked.http.post(LOAD, json={"model": "puppet"}, headers=bearer(ADMIN)).raise_for_status()

    children = psutil.Process(locked.process.pid).children(recursive=True)

    assert locked.workers()
    assert [socket for child in children for socket in child.net_connections("inet")] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--address", ":0"], "--allow-insecure-public-bind"),
        (["--address", "0.0.0.0:0", "--admin-keys", "k"], "Set --api-keys"),
        (["--api-keys", ""], "would let everyone in"),
        (["--api-keys", "a,b", "--key-names", "ann"], "one name for each"),
        (["--api-keys", "a,b", "--key-names", "b,a"], "must not be a key"),
        (["--allowed-hosts", "https://llm.example"], "such as llm.example.com"),
        (["--cors-allow-origins", "chat.example"], "not an origin"),
        (["--trusted-proxies", "nginx"], "172.16.0.0/12"),
        (["--root-path", "llm"], "such as /llm"),
    ],
)
def test_an_unsafe_or_mistaken_start_is_refused(tmp_path, arguments, says):
    result = podium("run", "--address", "127.0.0.1:0", *arguments, cwd=tmp_path, timeout=60)

    assert result.returncode != 0
    assert says in result.stderr


@pytest.mark.slow
def test_flags_can_open_it_to_everyone_and_it_says_so(tmp_path):
    flags = ("--address", ":0", "--allow-insecure-public-bind", "--cors")
    with running_server(tmp_path, *flags) as server:
        response = server.http.get("/v1/models", headers={"origin": PAGE})

    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")
    assert "Anyone who can reach" in server.log
    assert "Any web page" in server.log


def test_the_log_has_no_text_of_a_request_that_is_refused_or_warned_of(keyless):
    model = keyless.add_puppet(["Hi"], {"context_size": 128})
    messages = [{"role": "user", "content": "SECRET"}]

    keyless.refusal(CHAT, 400, model=model, messages=messages * 50)
    keyless.refusal(CHAT, 400, model=model, messages=["SECRET"])
    keyless.refusal(CHAT, 400, model=model, messages=messages, grammar="SECRET")
    assert keyless.chat(model, messages, unknown="SECRET").warning_codes == ["field_ignored"]
    keyless.http.get("/v1/models?key=SECRET", headers=bearer("SECRET") | {"x-request-id": "last"})

    keyless.wait_for_log("id=last")
    assert "SECRET" not in keyless.log
