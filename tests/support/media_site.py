"""A web server on loopback that serves pictures, well and badly."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        name, _, target = self.path[1:].partition("?")
        if name in ("redirect", "loop"):
            self._start(302, location=target or self.path)
            self._pour()  # a redirect's body need not be read
        elif name == "endless":
            self._start(200)
            self._pour()
        elif name == "stalled":
            site.closing.wait()
        else:
            self._start(200 if name in site.files else 404)
            self.wfile.write(site.files.get(name, b""))

    def _start(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _pour(self):
        with suppress(OSError):
            while not self.server.closing.is_set():
                self.wfile.write(bytes(2**16))

    def log_message(self, *_):
        pass


@contextmanager
def media_site(**files):
    """Beside the files it has /redirect?URL, /loop, /endless and /stalled."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as site:
        site.files, site.requests, site.closing = files, [], threading.Event()
        site.host = f"127.0.0.1:{site.server_port}"
        site.url = f"http://{site.host}"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.closing.set()
            site.shutdown()
