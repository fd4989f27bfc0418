"""The shipped config, in a real nginx."""

import json
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
import pytest

from tests.support.nginx import free_port, running_nginx
from tests.support.programs import program
from tests.support.server import CHAT, COMPLETIONS, HELLO, running_server
from tests.support.streams import add_endless
from tests.support.waiting import eventually

KEY = {"Authorization": "Bearer secret"}
FLAGS = ("--api-keys", "secret")
KEEP_ALIVE = ": keep-alive"
IMPATIENT = "proxy_read_timeout 2s;"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    program("nginx")
    with running_server(tmp_path_factory.mktemp("models"), *FLAGS, "--keep-alive", "0.1") as server:
        yield server


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["Hi", " there"])


@pytest.fixture(scope="module")
def proxy(server):
    with proxied(server) as proxy:
        yield proxy


@contextmanager
def proxied(server, local=""):
    with (
        running_nginx(server, local) as url,
        httpx.Client(base_url=url, headers=KEY, timeout=15, trust_env=False) as client,
    ):
        yield client


@contextmanager
def suspended(worker):
    worker.suspend()
    try:
        yield
    finally:
        worker.resume()


def own_link(client, prefix, **options):
    return client.get(f"{prefix}/openapi.json", **options).json()["servers"][0]["url"]


def reserve_of(server):
    """The empty worker that the next load takes."""

    def listening():
        empty = set(server.worker_processes()) - set(server.workers())
        return [worker for worker in empty if Path(worker.cmdline()[-1]).exists()]

    eventually(listening)
    return listening()[0]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "/llm"])
def test_the_official_client_works(proxy, model, prefix):
    client = openai.OpenAI(base_url=f"{proxy.base_url}{prefix}/v1", api_key="secret", max_retries=0)

    whole = client.chat.completions.create(model=model, messages=HELLO)
    chunks = client.chat.completions.create(model=model, messages=HELLO, stream=True)

    assert whole.choices[0].message.content == "Hi there"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hi there"
    assert client.models.retrieve(model).id == model
    assert own_link(proxy, prefix) == f"{proxy.base_url}{prefix}"


# Plain chunks pass through nginx in any case. Compressed ones do so only with X-Accel-Buffering.
@pytest.mark.parametrize("local", ["", "gzip on; gzip_types *;"], ids=["shipped", "gzip"])
def test_a_stream_is_not_buffered_and_ends_with_its_client(server, local):
    model = add_endless(server)
    body = {"model": model, "prompt": "x", "stream": True}

    def status():
        workers = server.http.get("/backend/ps", headers=KEY).json()["workers"]
        return next(worker for worker in workers if worker["name"] == model)

    with proxied(server, local) as proxy:
        proxy.post("/backend/load", json={"model": model})
        (worker,) = [one for one in server.worker_processes() if one.pid == status()["pid"]]
        with suspended(worker):
            response = proxy.send(proxy.build_request("POST", COMPLETIONS, json=body), stream=True)
            lines = filter(None, response.iter_lines())
            # They would take longer to fill a buffer than the client waits.
            assert [next(lines), next(lines)] == [KEEP_ALIVE] * 2
        assert any(line.startswith("data: {") for line in lines)

        response.close()
        server.wait_for_log(rf"model={model} .*error=client_left")
        eventually(lambda: status()["running"] == 0)


def events_after_a_slow_load(server, model):
    body = {"model": model, "prompt": "x"}
    reserve = reserve_of(server)
    with proxied(server, IMPATIENT) as proxy:
        with suspended(reserve):
            request = proxy.build_request("POST", COMPLETIONS, json=body | {"stream": True})
            response = proxy.send(request, stream=True)
            assert proxy.post(COMPLETIONS, json=body).status_code == 504  # so it is slow enough
        lines = list(filter(None, response.iter_lines()))
    assert (response.status_code, lines[0]) == (200, KEEP_ALIVE)
    return [line.removeprefix("data: ") for line in lines if line != KEEP_ALIVE]


@pytest.mark.slow
def test_a_stream_outlasts_a_load_that_is_slower_than_the_read_timeout(server):
    *events, done = events_after_a_slow_load(server, server.add_puppet(["At", " last"]))

    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == "At last"
    assert done == "[DONE]"


@pytest.mark.slow
def test_a_late_failure_is_an_error_event(server):
    (server.folder / "broken.gguf").write_bytes(b"GGUF and no more")

    (event,) = events_after_a_slow_load(server, server.add_model("broken.gguf", backend="llama"))

    assert json.loads(event)["error"]["code"] == "model_load_failed"


@pytest.mark.slow
def test_without_keep_alives_the_same_load_times_out(tmp_path):
    with (
        running_server(tmp_path, *FLAGS, "--keep-alive", "0") as server,
        proxied(server, IMPATIENT) as proxy,
        suspended(reserve_of(server)),
    ):
        body = {"model": server.add_puppet(["Hi"]), "prompt": "x", "stream": True}
        assert proxy.post(COMPLETIONS, json=body).status_code == 504


def test_podium_and_not_nginx_limits_a_body(proxy, model):
    def padded(size):
        return json.dumps({"model": model, "messages": HELLO}) + " " * size

    assert proxy.post(CHAT, content=padded(2_000_000)).status_code == 200
    refused = proxy.post(CHAT, content=padded(20_000_000))
    assert (refused.status_code, list(refused.json())) == (413, ["error"])


def test_a_key_is_needed_under_the_prefix_too(proxy):
    for path in ("/v1/models", "/llm/v1/models", "/llm/metrics", "/llm/backend/ps"):
        assert proxy.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_a_client_cannot_forward_its_own_headers(server, proxy):
    claims = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Prefix": "/mine"}
    claims |= {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "mine.example"}

    link = own_link(proxy, "", headers=claims | {"X-Request-Id": "claims"})

    assert link == proxy.base_url
    assert server.wait_for_log(r"id=claims client=(\S+)")[1] == "127.0.0.1"


def test_links_keep_the_prefix_and_scheme_when_tls_ends_at_the_proxy(server, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = f"listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};"
    url, trust = f"https://127.0.0.1:{port}/llm", ssl.create_default_context(cafile=certificate)

    with (
        running_nginx(server, tls),
        httpx.Client(base_url=url, headers=KEY, verify=trust, trust_env=False) as client,
    ):
        assert own_link(client, "") == url


@pytest.mark.slow
def test_a_proxy_may_keep_the_prefix_and_need_not_be_trusted(tmp_path):
    flags = ("--root-path", "/kept", "--trusted-proxies", "127.0.0.2")
    with running_server(tmp_path, *FLAGS, *flags) as server, proxied(server) as proxy:
        body = {"model": server.add_puppet(["Hi"]), "prompt": "x"}

        assert proxy.post(f"/kept{COMPLETIONS}", json=body).json()["choices"][0]["text"] == "Hi"
        assert own_link(proxy, "/kept") == f"{proxy.base_url}/kept"
        assert own_link(proxy, "/llm") == f"{proxy.base_url}/kept"  # nginx said /llm
        server.wait_for_log("headers from 127.0.0.1 are ignored")
