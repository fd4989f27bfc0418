"""A streamed completion that a test reads a little at a time, and a model that talks for long."""

import json
from contextlib import contextmanager

from backends.protocol import worker_pb2 as pb
from tests.support.models.random_model import write_random_model
from tests.support.server import COMPLETIONS, stub_for


class Stream:
    def __init__(self, response):
        self.chunks = []
        self._lines = (line for line in response.iter_lines() if line.startswith("data: {"))

    def read(self, count=None):
        """That many more chunks, or all."""
        for number, line in enumerate(self._lines, 1):
            self.chunks.append(json.loads(line.removeprefix("data: ")))
            if number == count:
                break
        return self

    @property
    def text(self):
        return "".join(choice["text"] for choice in self._choices)

    @property
    def finish_reasons(self):
        return [choice["finish_reason"] for choice in self._choices if choice["finish_reason"]]

    @property
    def warning_codes(self):
        return [warning["code"] for warning in self.chunks[-1]["warnings"]]

    @property
    def _choices(self):
        return [choice for chunk in self.chunks for choice in chunk.get("choices", ())]


@contextmanager
def streaming(server, model, path=COMPLETIONS, **body):
    """It has begun by the time that the block starts."""
    body = {"model": model, "prompt": "x", "stream": True} | body
    with server.http.stream("POST", path, json=body) as response:
        assert response.status_code == 200, response.read()
        stream = Stream(response)  # were it collected, the connection would close
        yield stream.read(1)


def add_endless(server, **config):
    """It says "la-di" for many seconds, unless the client leaves."""
    config = {"context_size": 32_000, "speculative": False} | config
    return server.add_puppet(["la", "-di"], config, loop=True)


def add_noisy(server, **config):
    """What it says depends on all that came before, and on nothing else: there is no rounding."""
    exact = {"flash_attention": "off", "cache_type_k": "f32", "cache_type_v": "f32"}
    write_random_model(server.folder / "noisy.gguf")
    return server.add_model("noisy.gguf", context_size=2048, **exact, **config)


def status_of(worker):
    return stub_for(worker).Status(pb.StatusRequest())
