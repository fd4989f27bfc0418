"""A model hub on loopback that serves one repository, and can be told to misbehave.

Its files are also at /<name>, so it can stand for any web server.
"""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPOSITORY = "owner/tiny"
COMMIT = "c0ffee" * 6 + "abcd"
WEIGHTS = "model.safetensors"
PAGE_SIZE = 3


@dataclass(frozen=True)
class SeenRequest:
    path: str
    range: str | None
    authorization: str | None


class MockHub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = dict(files)
        self.requests = []
        self.status = None  # answers everything with this
        self.error_code = ""  # the hub's reason for that status
        self.retry_after = "0"  # sent with that status
        self.honours_range = True
        self.served_instead = {}  # bytes that differ from those in the listing
        self.weights_break_at = None  # the connection drops when the weights reach this offset
        self.breaks_once = False
        self.redirect_files_to = None

    def weights_requests(self):
        return [request for request in self.requests if request.path.endswith(WEIGHTS)]

    def listing(self):
        items = []
        for path, content in self.files.items():
            blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            items.append({"type": "file", "path": path, "size": len(content), "oid": blob})
            if path.endswith((".safetensors", ".gguf")):
                items[-1] |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(content).hexdigest()}}
        return items

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(
            SeenRequest(self.path, self.headers["Range"], self.headers["Authorization"])
        )
        api = f"/api/models/{REPOSITORY}"
        name = re.sub(f"^/({REPOSITORY}/resolve/({COMMIT}|main)/)?", "", self.path)
        if hub.status:
            self.answer(
                hub.status, **{"X-Error-Code": hub.error_code, "Retry-After": hub.retry_after}
            )
        elif self.path in (f"{api}/revision/main", f"{api}/revision/{COMMIT}"):
            self.answer(200, json.dumps({"sha": COMMIT}).encode())
        elif self.path.startswith(f"{api}/tree/{COMMIT}?"):
            self.send_listing(int(self.path.partition("cursor=")[2] or 0))
        elif name not in hub.files:
            self.answer(404)
        elif hub.redirect_files_to:
            self.answer(302, Location=hub.redirect_files_to + self.path)
        else:
            self.send_file(name)

    def send_listing(self, start):
        items, end = self.server.listing(), start + PAGE_SIZE
        following = f"{self.server.url}{self.path.partition('?')[0]}?recursive=true&cursor={end}"
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(items) else {}
        self.answer(200, json.dumps(items[start:end]).encode(), **headers)

    def send_file(self, name):
        hub = self.server
        content = hub.served_instead.get(name, hub.files[name])
        start = 0
        if hub.honours_range and self.headers["Range"]:
            first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            start = int(first)
            if last:
                part = content[start : int(last) + 1]
                span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
                self.answer(206, part, **{"Content-Range": span})
                return
        end = hub.weights_break_at if name.endswith((".safetensors", ".gguf")) else None
        if end and hub.breaks_once:
            hub.weights_break_at = None
        self.answer(206 if start else 200, content[start:end], len(content) - start)

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        self.send_header("Content-Length", length or len(body))
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(files):
    with MockHub(files) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
