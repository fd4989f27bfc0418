"""The server's side of a reverse proxy: prefixes, forwarded headers and links."""

import pytest

from tests.support.server import HELLO, running_server

FORWARDED = {
    "x-forwarded-proto": "https",
    "x-forwarded-host": "llm.example:8443",
    "x-forwarded-prefix": "/ai/",
    "x-forwarded-for": "192.0.2.7",
}


def base_url(server, path="/openapi.json", **options):
    return server.http.get(path, **options).json()["servers"][0]["url"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--root-path", "/llm/", "--allowed-hosts", "llm.example")
    with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
        server.add_puppet(["Hi"], {"name": "puppet"})
        yield server


@pytest.mark.parametrize("start", ["/v1", "", "/llm/v1", "/llm"])
def test_routes_answer_with_or_without_the_prefix_and_v1(server, start):
    chat = server.whole(f"{start}/chat/completions", model="puppet", messages=HELLO)
    completion = server.whole(f"{start}/engines/puppet/completions", prompt="x")

    assert chat["choices"][0]["message"]["content"] == completion["choices"][0]["text"] == "Hi"
    assert server.http.get(f"{start}/models/").json()["data"][0]["id"] == "puppet"
    assert server.http.get(f"{start}/chat/completions").status_code == 405


def test_a_prefix_is_a_whole_segment_and_may_be_the_start_of_a_route(server):
    same = {"x-forwarded-prefix": "/v1"}

    assert server.http.get("/llmv1/models").status_code == 404
    assert server.http.get("/v1/models/puppet", headers=same).json()["id"] == "puppet"
    assert server.http.get("/v1/v1/models/puppet", headers=same).json()["id"] == "puppet"


@pytest.mark.parametrize("path", ["/openapi.json", "/ai/openapi.json"])
def test_links_keep_what_a_trusted_proxy_says(server, path):
    assert base_url(server, path, headers=FORWARDED) == "https://llm.example:8443/ai"
    server.wait_for_log("client=192.0.2.7")


@pytest.mark.parametrize("prefix", ["//other.example", "/a\\b", "ai", '/"><b>'])
def test_a_malformed_header_never_reaches_a_link(server, prefix):
    headers = {"x-forwarded-prefix": prefix, "x-forwarded-host": "llm.example/x"}

    assert base_url(server, headers=headers) == f"{server.url}/llm"


@pytest.mark.slow
def test_the_headers_of_anyone_else_are_ignored_with_one_warning(tmp_path):
    with running_server(tmp_path, "--trusted-proxies", "192.0.2.0/24") as server:
        assert base_url(server, headers=FORWARDED) == server.url
        assert server.http.get("/ai/healthz", headers=FORWARDED).status_code == 404

    assert server.log.count("--trusted-proxies") == 1
    assert "192.0.2.7" not in server.log


@pytest.mark.slow
def test_an_external_base_url_beats_the_headers_and_admits_its_host(tmp_path):
    with running_server(tmp_path, "--external-base-url", "https://own.example/a/b/") as server:
        headers = FORWARDED | {"host": "own.example"}

        assert base_url(server, "/a/b/openapi.json", headers=headers) == "https://own.example/a/b"
