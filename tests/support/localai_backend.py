"""A small backend that speaks LocalAI's protocol, started as LocalAI starts one.

It builds its messages from LocalAI's field numbers, and so checks proto/localai.proto too.
The model's name chooses what it says. Each request is appended to `calls.jsonl`.
"""

import json
import os
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import empty_pb2, unknown_fields

PIECES = ["Hel", "lo [1]", " w", b"\xc3", b"\xb6rld", "\nUs", "er: more"]
model = loaded = None


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def read(method, message):
    """Field number to its values. A float stays as its bits."""
    fields = {}
    for found in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        value = found.data.decode(errors="replace") if found.wire_type == 2 else found.data
        fields.setdefault(found.field_number, []).append(value)
    with Path("calls.jsonl").open("a") as calls:
        print(json.dumps({"method": method, **fields}), file=calls)
    return fields


def load(request, _):
    global model, loaded
    (model,), loaded = request[1], request
    return field(1, "no such weights") if model == "absent" else field(2, 1)


def long_story(request):
    """600 tokens. As `long-200` it reads a limit of 0 as vllm does, and otherwise as llama-cpp."""
    (limit,) = request.get(4, [200 if model == "long-200" else 600])
    (context_size,) = loaded.get(54, loaded[2])
    count = min(600, limit, context_size - 7)
    for index in range(count):
        yield field(1, "" if index % 3 == 1 else " and")
    if model != "long-uncounted":
        yield field(2, count) + field(3, 7)


def predict_stream(request, context):
    if model.startswith("long"):
        yield from long_story(request)
        return
    if model == "dying":
        yield field(1, "Hel")
        os._exit(3)
    if model == "endless":
        left = threading.Event()
        context.add_callback(left.set)
        yield field(1, "Hello STOP")
        left.wait()
        read("cancelled", b"")
        return
    if model == "thinker":
        yield field(8, field(2, "Hmm."))
    pieces = PIECES if model == "talker" else [f"I am {model}."]
    sent = pieces[: request.get(4, [None])[0]]
    for piece in sent:
        yield field(1, piece)
    yield field(2, len(sent)) + field(3, 7) + field(8, field(1, "all of it again"))


def predict(request, _):
    call = field(3, "weather") + field(4, '{"city": "Oslo"}')
    return field(1, "[RAW]") + field(2, 9) + field(3, 7) + field(8, field(3, call))


def rerank(request, _):
    scores = {1: 0.75, 0: 0.25}
    return b"".join(field(2, field(1, at) + field(3, score)) for at, score in scores.items())


def transcribe(request, _):
    heard = f"{Path(request[2][0]).stat().st_size} bytes"
    return field(1, field(3, 1_500_000_000) + field(4, heard)) + field(2, heard) + field(4, 1.5)


def writing(path_field, data):
    def write(request, _):
        Path(request[path_field][0]).write_bytes(data)
        return field(2, 1)

    return write


METHODS = {
    "Health": lambda *_: field(1, "OK"),
    "LoadModel": load,
    "Predict": predict,
    "PredictStream": predict_stream,
    "Embedding": lambda *_: field(1, struct.pack("<2f", 3, 4)) + field(4, 2),
    "TokenizeString": lambda request, _: field(2, request[1][0].encode()),
    "Rerank": rerank,
    "AudioTranscription": transcribe,
    "TTS": writing(3, b"RIFF speech"),
    "GenerateImage": writing(8, b"\x89PNG" + bytes(20) + b"picture"),
}


def handler(name, method):
    streams = name.endswith("Stream")
    kind = grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
    return kind(lambda message, context: method(read(name, message), context))


if __name__ == "__main__":
    handlers = {name: handler(name, method) for name, method in METHODS.items()}
    service = grpc.method_handlers_generic_handler("backend.Backend", handlers)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    print(server.add_insecure_port(sys.argv[sys.argv.index("--addr") + 1]), flush=True)
    server.start()
    server.wait_for_termination()
