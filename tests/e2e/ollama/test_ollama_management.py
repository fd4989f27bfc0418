"""/api/create, /api/copy, /api/delete and /api/blobs, and who may call them and /api/pull."""

import pytest

from tests.support.models.puppet import write_puppet
from tests.support.ollama import CHAT, SHOW, chat, frames, listed, refusal, warned
from tests.support.ollama_store import digest_of
from tests.support.server import HELLO, running_server

pytestmark = pytest.mark.slow

CREATE, COPY = "/api/create", "/api/copy"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--admin-keys", "boss", "--upload-limit", "1")
    with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
        server.http.headers["authorization"] = "Bearer boss"
        yield server


def delete(server, **body):
    return server.http.request("DELETE", "/api/delete", json=body)


def test_a_blob_may_be_over_the_upload_limit_and_must_match_its_digest(server):
    content = b"ab" * 2**20
    path, other = (f"/api/blobs/{digest_of(one)}" for one in (content, b"other"))

    assert server.http.head(path).status_code == 404
    assert server.http.post(path, content=iter([content[:9], content[9:]])).status_code == 201
    assert server.http.post(path, content=content).status_code == 200
    assert server.http.head(path).status_code == 200
    assert server.http.post(other, content=content).status_code == 400
    assert server.http.head(other).status_code == 404
    assert server.http.head("/api/blobs/sha256:abc").status_code == 400


def test_a_model_is_created_copied_and_deleted(server, tmp_path):
    content = write_puppet(tmp_path / "a.gguf", ["One", " two"]).read_bytes()
    blob = f"/api/blobs/{digest_of(content)}"
    server.http.post(blob, content=content)
    settings = {
        "system": "Be brief.",
        "parameters": {"stop": [" two"], "temperature": 0, "numa": 1},
    }

    *_, last = frames(
        server, CREATE, name="me/made", files={"a.gguf": digest_of(content)}, **settings
    )
    copied = server.post(COPY, source="me/made:latest", destination="Copy:v1")

    assert (last["status"], copied.status_code, copied.content) == ("success", 200, b"")
    assert "parameters.numa" in warned(last)["field_ignored"]
    assert listed(server)["me/made:latest"]["digest"] == listed(server)["Copy:v1"]["digest"]
    assert delete(server, name="me/made").status_code == 200
    assert "me/made:latest" not in listed(server)
    assert chat(server, "copy:v1")["message"]["content"] == "One"
    assert server.whole(SHOW, model="copy:v1")["system"] == "Be brief."
    assert delete(server, model="copy:v1").status_code == 200
    assert server.http.head(blob).status_code == 404
    assert refusal(server, CHAT, 404, model="copy:v1", messages=HELLO)


def test_what_is_wrong_on_its_face_gets_a_status(server):
    base = {"from": server.add_puppet(["Hi"])}

    assert "from" in refusal(server, CREATE, 400, model="new")
    assert "name" in refusal(server, CREATE, 400, model="../new", **base)
    assert "top_k" in refusal(server, CREATE, 400, model="new", **base, parameters={"top_k": "a"})
    assert "template" in refusal(server, CREATE, 400, model="new", **base, template="{{ if }}")
    assert "blob" in refusal(server, CREATE, 400, model="new", files={"a.gguf": digest_of(b"")})
    assert "not found" in refusal(server, COPY, 404, source="absent", destination="new")
    assert delete(server, model="absent").status_code == 404
    assert server.whole(CREATE, model="new", **base, stream=False) == {"status": "success"}


def test_each_needs_an_admin_key(server):
    blob = f"blobs/{digest_of(b'')}"
    routes = [("POST", name) for name in ("pull", "create", "copy", blob)]

    for method, name in (*routes, ("DELETE", "delete"), ("HEAD", blob)):
        response = server.http.request(method, f"/api/{name}", headers={"authorization": ""})
        assert response.status_code == 401
