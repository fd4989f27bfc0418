"""Hosts on loopback that go silent."""

import socket
import threading
from contextlib import ExitStack, contextmanager

from tests.gallery.mock_hub import Handler, serving


class Stalling(Handler):
    """While `site.go_on` is not set, it sends half of a GGUF file and then nothing."""

    def send_file(self, name):
        site = self.server
        if site.go_on.is_set() or not name.endswith(".gguf"):
            return super().send_file(name)
        content = site.files[name]
        self.answer(200, content[: len(content) // 2], len(content))
        return site.go_on.wait(120)


@contextmanager
def stalling_site():
    with serving({}) as site:
        site.RequestHandlerClass, site.go_on = Stalling, threading.Event()
        try:
            yield site
        finally:
            site.go_on.set()


@contextmanager
def full_listener():
    """The port of one whose queue is full, so that a connection to it is never made."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as stack:
        for _ in range(3):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        yield listener.getsockname()[1]
