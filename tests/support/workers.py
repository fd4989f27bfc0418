"""A real worker process, spoken to over the contract with no controller between."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from backends.protocol import worker_pb2 as pb
from backends.protocol.worker_pb2_grpc import WorkerStub


@dataclass
class Generated:
    tokens: list
    reason: int
    cached: int

    @property
    def ids(self):
        return [token.id for token in self.tokens]

    @property
    def text(self):
        return b"".join(token.piece for token in self.tokens).decode()


class Worker:
    def __init__(self, process, channel):
        self.process = process
        self.channel = channel
        self.stub = WorkerStub(channel)
        self.facts = None

    def load(self, model, **options):
        self.facts = self.stub.Load(pb.LoadRequest(model=str(model), **options))
        return self.facts

    def tokenize(self, text, plain=(), as_prompt=True):
        ranges = [pb.Range(start=start, end=end) for start, end in plain]
        request = pb.TokenizeRequest(text=text, plain=ranges, as_prompt=as_prompt)
        return list(self.stub.Tokenize(request).ids)

    def pieces(self, ids):
        return list(self.stub.Detokenize(pb.TokenIds(ids=ids)).pieces)

    def status(self):
        return self.stub.Status(pb.StatusRequest())

    def start(self, prompt, **fields):
        """Begin a Generate call, greedy unless `sampling` says otherwise."""
        ids = self.tokenize(prompt) if isinstance(prompt, str) else prompt
        fields.setdefault("end_tokens", self.facts.vocabulary.end_tokens)
        return self.stub.Generate(pb.GenerateRequest(token_ids=pb.TokenIds(ids=ids), **fields))

    def generate(self, prompt, **fields):
        return collect(self.start(prompt, **fields))


def segments(parts):
    """The TokenizeRequest for texts and media, among which bytes are a picture."""
    request = pb.TokenizeRequest(as_prompt=True)
    for index, part in enumerate(parts):
        if isinstance(part, str):
            request.text += part
            continue
        media = part if isinstance(part, pb.Media) else pb.Media(kind="MEDIA_KIND_IMAGE", data=part)
        place = pb.Range(start=len(request.text), end=len(request.text) + len("<media>"))
        request.media.add(range=place, media=media).media.part = f"parts[{index}]"
        request.text += "<media>"
    return request


def with_media(ids, request):
    """What Tokenize gave for that request, as Generate takes it."""
    for span, placed in zip(ids.media, request.media, strict=True):
        span.media.CopyFrom(placed.media)
    return ids


def collect(call):
    replies = list(call)
    return Generated(
        tokens=[token for reply in replies for token in reply.tokens.tokens],
        reason=replies[-1].finished.reason,
        cached=max(reply.tokens.cached_prompt_tokens for reply in replies),
    )


@contextmanager
def running_worker(module, **variables):
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "worker.sock"
        command = [sys.executable, "-P", "-m", module, "--socket", socket]
        backoff = [
            ("grpc.initial_reconnect_backoff_ms", 20),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | variables) as process,
            grpc.insecure_channel(f"unix:{socket}", backoff) as channel,
        ):
            worker = Worker(process, channel)
            worker.stub.Status(pb.StatusRequest(), wait_for_ready=True, timeout=120)
            yield worker
