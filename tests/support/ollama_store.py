"""Writes Ollama's stores, and serves one as its registry does, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAYER = "application/vnd.ollama.image."
LIBRARY = "registry.ollama.ai/library"


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def blob_in(root, content):
    return root / "blobs" / digest_of(content).replace(":", "-")


def add_blob(root, media_type, content):
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    (root / "blobs").mkdir(parents=True, exist_ok=True)
    blob_in(root, content).write_bytes(content)
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


def add_model(root, name, *more, config=None, **layers):
    """`name` is `model:tag` or a full one. `more` has pairs of a media type and its content."""
    typed = [*((LAYER + kind, content) for kind, content in layers.items()), *more]
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": add_blob(root, "application/vnd.docker.container.image.v1+json", config or {}),
        "layers": [add_blob(root, *layer) for layer in typed],
    }
    repository, _, tag = name.rpartition(":")
    path = root / "manifests" / (repository if "/" in name else f"{LIBRARY}/{repository}") / tag
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(manifest))
    return path


def snapshot(root):
    """It changes with any write, link, change of mode or deletion."""
    statuses = {path: path.lstat() for path in (root, *root.rglob("*"))}
    return {path: (one.st_size, one.st_mtime_ns, one.st_ctime_ns) for path, one in statuses.items()}


@contextmanager
def read_only(root):
    """Also checks that nothing changed, since modes do not hold root back."""
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = snapshot(root)
    try:
        yield root
        assert snapshot(root) == before
    finally:
        for path in paths:
            path.chmod(0o755)


class Registry(ThreadingHTTPServer):
    """It wants a token, and redirects each blob to another origin, which must not get that."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.downloads = []  # the digest and the Range of each request for a blob's bytes
        self.breaks_at = None  # the connection drops when a blob reaches this offset

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, token = self.server, self.headers["Authorization"]
        if self.path.startswith("/token?"):
            return self.answer(200, b'{"token": "anonymous"}')
        if self.path.startswith("/signed/"):
            return self.answer(400) if token else self.send_blob(self.path.rpartition("/")[2])
        repository, kind, name = re.fullmatch("/v2/(.+)/(manifests|blobs)/(.+)", self.path).groups()
        if token != "Bearer anonymous":
            challenge = f'realm="{registry.url}/token",service="r",scope="repository:{repository}"'
            return self.answer(401, **{"WWW-Authenticate": f"Bearer {challenge}"})
        if kind == "blobs":
            return self.answer(
                307, Location=f"http://localhost:{registry.server_port}/signed/{name}"
            )
        path = registry.root / "manifests" / "registry.ollama.ai" / repository / name
        return self.answer(200, path.read_bytes()) if path.exists() else self.answer(404)

    def send_blob(self, digest):
        registry, wanted = self.server, self.headers["Range"]
        registry.downloads.append((digest, wanted))
        if not (path := registry.root / "blobs" / digest.replace(":", "-")).exists():
            return self.answer(404)
        content = path.read_bytes()
        start = int(re.search(r"\d+", wanted)[0]) if wanted else 0
        sent = content[start : registry.breaks_at]
        return self.answer(206 if wanted else 200, sent, length=len(content) - start)

    def answer(self, status, content=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving_registry(root):
    with Registry(root) as registry:
        thread = threading.Thread(target=registry.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield registry
        finally:
            registry.shutdown()
            thread.join()
