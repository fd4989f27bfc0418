"""Hosts that stall, are busy, or send only ranges."""

import re
import socket
import threading

import httpx
import pytest

from gallery.cancellation import Cancellation, Cancelled
from gallery.errors import GalleryError
from gallery.store.unfinished import list_unfinished
from gallery.transfer import download
from gallery.transfer.retries import MAX_RETRIES, RetryBudget
from tests.gallery.mock_hub import Handler
from tests.gallery.sites import WEIGHTS, gguf_of, host, quietly, tree
from tests.gallery.stalls import full_listener, stalling_site
from tests.support.waiting import eventually

LESS_THAN_THE_TIMEOUT = 20


def started(installer, url, on_progress=quietly):
    """A function that cancels the install, and waits for it to stop."""
    cancellation = Cancellation()
    future = cancellation.start(lambda: installer.install(url, on_progress))

    def cancel():
        assert not future.done()
        cancellation.cancel()
        with pytest.raises(Cancelled):
            future.result(LESS_THAN_THE_TIMEOUT)

    return cancellation, cancel


def test_a_cancel_ends_the_wait_for_a_connection(installer, folder):
    with full_listener() as port:
        cancellation, cancel = started(installer, f"http://127.0.0.1:{port}/m.gguf")
        eventually(lambda: cancellation._interrupts)
        cancel()
    assert tree(folder) == []


@pytest.mark.parametrize("scheme", ["https", "http"], ids=["handshake", "headers"])
def test_a_cancel_ends_the_wait_for_an_answer(installer, folder, scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, cancel = started(installer, f"{scheme}://127.0.0.1:{listener.getsockname()[1]}/m.gguf")
        with listener.accept()[0] as connection:
            assert connection.recv(1)
            cancel()
    assert tree(folder) == []


def test_a_cancel_ends_the_wait_for_the_body_and_keeps_what_came(installer, folder):
    half, reached = len(WEIGHTS) // 2, threading.Event()
    with stalling_site() as site:
        url = host(site, "m.gguf")["uri"]
        _, cancel = started(installer, url, lambda step: step.done == half and reached.set())
        assert reached.wait(30)
        cancel()
    (left,) = list_unfinished(folder)
    assert (left.name, left.size_bytes, left.is_running) == ("m", half, False)
    assert left.to_resume().reference == url


def test_a_cancel_ends_the_wait_for_a_busy_host(installer, site):
    site.status, site.retry_after = 429, "300"
    cancellation, cancel = started(installer, host(site, "m.gguf")["uri"])
    eventually(lambda: "300 s" in cancellation.pause_reason)
    cancel()
    assert len(site.requests) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_every_request_of_an_install_is_repeated_for_a_busy_host(installer, hub, folder, status):
    class BusyAtFirst(Handler):
        def do_GET(self):  # noqa: N802
            hub.status = None if len(hub.requests) % 2 else status
            super().do_GET()

    hub.RequestHandlerClass, hub.files = BusyAtFirst, {"m.gguf": WEIGHTS}
    installer.install("hf://owner/tiny/m.gguf", quietly)
    assert (folder / "owner/tiny/m.gguf").read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("retry_after", "num_requests", "says"), [("0", 1 + MAX_RETRIES, "429"), ("3600", 1, "3,600 s")]
)
def test_retries_have_a_limit(installer, site, retry_after, num_requests, says):
    site.status, site.retry_after = 429, retry_after
    with pytest.raises(GalleryError, match=says):
        installer.install(host(site, "m.gguf")["uri"], quietly)
    assert len(site.requests) == num_requests


@pytest.mark.parametrize(
    ("retry_after", "waits"),
    [
        ("250", [250, 250]),
        ("Sun, 06 Nov 1994 08:53:47 GMT", [250, 250]),
        ("Sunday, 06-Nov-94 08:53:47 GMT", [250, 250]),
        ("Sun Nov  6 08:53:47 1994", [250, 250]),
        ("Sun, 06 Nov 1994 08:00:00 GMT", [0] * 5),
        *((text, [0.5, 1, 2, 4, 8]) for text in ("", "soon", "-1", "nan", "1e999")),
    ],
)
def test_retry_after_is_read_in_both_forms_and_by_the_hosts_clock(retry_after, waits):
    headers = {"Retry-After": retry_after, "Date": "Sun, 06 Nov 1994 08:49:37 GMT"}
    response, budget = httpx.Response(503, headers=headers), RetryBudget(600)
    assert list(iter(lambda: budget.next_wait(response), None)) == waits


class OnlyRanges(Handler):
    """Like the hub's CDN for a very large file, and it may send less than was asked for."""

    def send_file(self, name):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return self.answer(400, b"<h1>400</h1>")
        start, content = int(asked[1]), self.server.files[name]
        part = content[start : int(asked[2]) + 1][:100_000]
        sent = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return self.answer(206, part, **{"Content-Range": sent})


@pytest.mark.parametrize("is_on_hub", [False, True])
def test_a_file_that_is_served_only_in_ranges_is_installed(installer, hub, site, folder, is_on_hub):
    server = hub if is_on_hub else site
    server.RequestHandlerClass, server.files = OnlyRanges, {"m.gguf": WEIGHTS}
    installer.install("hf://owner/tiny/m.gguf" if is_on_hub else f"{site.url}/m.gguf", quietly)
    assert next(folder.rglob("m.gguf")).read_bytes() == WEIGHTS


def test_a_very_large_file_is_asked_for_in_ranges_from_the_start(installer, hub, monkeypatch):
    monkeypatch.setattr(download, "MAX_UNRANGED_BYTES", 1000)
    monkeypatch.setattr(download, "RANGE_BYTES", (90_000,))
    hub.RequestHandlerClass, hub.files = OnlyRanges, {"m.gguf": WEIGHTS}
    installer.install("hf://owner/tiny/m.gguf", quietly)
    ranges = [request.range for request in hub.requests if request.path.endswith(".gguf")]
    assert ranges == ["bytes=0-89999", "bytes=90000-179999", "bytes=180000-255999"]


def test_a_file_that_changes_during_a_break_is_not_spliced(installer, site, folder):
    newer = gguf_of(WEIGHTS[:63:-1])

    class Changing(Handler):
        def send_file(self, name):
            if not self.headers["Range"]:
                self.answer(200, WEIGHTS[:1000], len(WEIGHTS), ETag='"1"')
            elif self.headers["If-Range"] == '"1"':
                self.answer(200, newer, ETag='"2"')
            else:
                self.answer(206, newer[1000:], ETag='"2"')

    site.RequestHandlerClass = Changing
    installer.install(host(site, "m.gguf")["uri"], quietly)
    assert (folder / "m.gguf").read_bytes() == newer
