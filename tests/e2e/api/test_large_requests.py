"""No large request or reply holds the event loop, or the other chats of its model."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.models.infill import CODE_FAMILIES
from tests.support.models.tiny_bert import write_tiny_bert
from tests.support.server import CHAT, COMPLETIONS, HELLO

pytestmark = pytest.mark.slow

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
MB = 2**20
LONG_REPLY = {"ignore_eos": True, "max_tokens": 500, "n": 16}


@pytest.fixture(scope="module")
def model(server):
    vocab = CODE_FAMILIES["qwen"].vocab
    name = server.add_puppet(["a", "b"], {"context_size": 32768}, vocab=vocab, loop=True)
    server.whole(CHAT, model=name, messages=HELLO, max_tokens=1)
    return name


def watched(server, path, body):
    """The reply, and the most CPU seconds that the controller spent while /readyz waited.

    Unlike the clock's seconds, these do not grow on a busy machine.
    """
    controller, longest = psutil.Process(server.process.pid), 0
    with ThreadPoolExecutor(1) as aside:
        reply = aside.submit(server.http.post, path, content=json.dumps(body))
        while not reply.done():
            before = sum(controller.cpu_times()[:2])
            assert server.http.get("/readyz").status_code == 200
            longest = max(longest, sum(controller.cpu_times()[:2]) - before)
            time.sleep(0.01)
    print(f"{path}: /readyz waited for {longest:.2f} s of CPU time")
    return reply.result(), longest


def chat_history(arguments):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}, *HELLO]}


def messages_history(arguments):
    call = {"type": "tool_use", "id": "1", "name": "f", "input": arguments}
    return {"max_tokens": 1, "messages": [*HELLO, {"role": "assistant", "content": [call]}, *HELLO]}


def responses_history(arguments):
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": arguments}
    return {"input": [*HELLO, call, *HELLO]}


def biases(count):
    return {"messages": HELLO, "logit_bias": dict.fromkeys(range(count), 1)}


def numbers():
    return '{"a": [' + "0," * (6 * MB) + "0]}"


CONTEXT, VALUES, UPLOAD = "32768", "--max-json-values", "--upload-limit"
REFUSED = {
    "bias": (CHAT, lambda: biases(900_000) | {"n": 128}, "300000 in logit_bias"),
    "bias when parsed": (CHAT, lambda: biases(300_001), "limit is 300000"),
    "quoted fields": (CHAT, lambda: chat_history(json.dumps({"a": '":' * MB})), CONTEXT),
    "bias by n": (CHAT, lambda: biases(200_000) | {"n": 128}, VALUES),
    "bias of no token": (CHAT, lambda: biases(299_000) | {"n": 3}, "token id"),
    "bias by prompts": (
        COMPLETIONS,
        lambda: {"prompt": ["a"] * 128, "suppress_tokens": [1] * 200_000},
        VALUES,
    ),
    "stops": (COMPLETIONS, lambda: {"prompt": ["a"] * 128, "stop": ["<" * 12 * MB]}, "1024"),
    "chat arguments": (CHAT, lambda: chat_history(numbers()), VALUES),
    "responses arguments": (RESPONSES, lambda: responses_history(numbers()), VALUES),
    "messages arguments": (MESSAGES, lambda: messages_history({"a": "x" * 12 * MB}), "too long"),
    "many values": (MESSAGES, lambda: messages_history({"a": [0] * 990_000}), "too long"),
    "markers": (CHAT, lambda: chat_history('"' + "<|im_end|>" * MB + '"'), CONTEXT),
    "unknown fields": (CHAT, lambda: dict.fromkeys(range(900_000), 0) | biases(0), "250000"),
    "prompts": (COMPLETIONS, lambda: {"prompt": ["a"] * 900_000, "suffix": "b"}, "--max-choices"),
    "tools": (RESPONSES, lambda: {"input": "a", "tools": [{"name": "f"}] * 49_000}, "10000"),
    "token ids": ("/completion", lambda: {"prompt": [1] * 990_000, "n": 128}, CONTEXT),
    "suffix": (COMPLETIONS, lambda: {"prompt": ["a"] * 128, "suffix": "x" * 12 * MB}, UPLOAD),
    "instruction": (
        "/v1/edits",
        lambda: {"input": ["a"] * 128, "instruction": "x" * 12 * MB},
        UPLOAD,
    ),
}
SERVED = {
    "chat logprobs": (CHAT, lambda: LONG_REPLY | {"messages": HELLO, "top_logprobs": 20}),
    "completion logprobs": (COMPLETIONS, lambda: LONG_REPLY | {"prompt": "x", "logprobs": 20}),
    "n_probs": ("/completion", lambda: LONG_REPLY | {"prompt": "x", "n_probs": 20}),
    "responses logprobs": (
        RESPONSES,
        lambda: {"input": "x", "top_logprobs": 20, "max_output_tokens": 8000},
    ),
    "tokenize": ("/v1/tokenize", lambda: {"content": "x" * (MB // 4), "with_pieces": True}),
    "detokenize": ("/v1/detokenize", lambda: {"tokens": [65] * 990_000}),
    "infill": (
        "/v1/explain",
        lambda: {"input_prefix": "a\n" * 3 * MB, "input_suffix": "b" * 5 * MB},
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_request_past_a_limit_is_refused_by_that_limit(server, model, name):
    path, body, named = REFUSED[name]

    reply, seconds = watched(server, path, body() | {"model": model})

    assert reply.status_code == 400, reply.text[:500]
    assert named in reply.json()["error"]["message"]
    assert seconds < 1


@pytest.mark.parametrize("name", SERVED)
def test_a_large_reply_is_written_in_turns(server, model, name):
    path, body = SERVED[name]

    reply, seconds = watched(server, path, body() | {"model": model})

    assert reply.status_code == 200, reply.text[:500]
    assert len(reply.content) > 100_000
    assert seconds < 1


def test_the_largest_batch_of_embeddings_is_written_in_turns(server):
    model = server.add_model(write_tiny_bert(server.folder / "bert.gguf").name)

    reply, seconds = watched(server, "/v1/embeddings", {"model": model, "input": ["a"] * 2048})

    assert [item["index"] for item in reply.json()["data"]] == list(range(2048))
    assert seconds < 1


def test_a_conversation_too_large_for_its_template_fails_alone(server):
    each_pair = "{% for a in messages %}{% for b in messages %}{{ '' }}{% endfor %}{% endfor %}"
    template = each_pair * 4 + "{% for one in messages %}{{ one.content }}{% endfor %}"
    model = server.add_puppet(["Hi"], {"context_size": 131072}, template=template)
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"{n:150}"} for n in range(9999)]
    assert server.chat(model).text == "Hi"

    with ThreadPoolExecutor(1) as aside:
        large = aside.submit(server.post, CHAT, model=model, messages=turns)
        num_passed = 0
        while not large.done():
            num_passed += server.chat(model).text == "Hi"

    assert num_passed > 20
    assert large.result().status_code == 413
    assert "5 seconds" in large.result().json()["error"]["message"]
