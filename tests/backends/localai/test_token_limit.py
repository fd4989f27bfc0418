import pytest

from backends.localai.token_limit import TokenLimit, engine_of
from backends.protocol import localai_pb2 as localai
from backends.protocol import worker_pb2 as pb

STOP, CUT = pb.FINISH_REASON_END_TOKEN, pb.FINISH_REASON_CONTEXT_FULL
BOTH_LENGTHS = {"max_model_len": 9, "engine_args": '{"max_model_len": 50}'}


def reply_of(limit, tokens):
    sent = limit.to_send(request := pb.GenerateRequest())
    return sent, limit.ending(request, sent, 7, tokens)


@pytest.mark.parametrize(
    ("backend", "loaded", "tokens", "sent", "reason", "cause"),
    [
        ("llama-cpp", {}, 200, 0, STOP, ""),
        ("llama-cpp", {}, 4089, 0, CUT, ""),
        ("sglang", {}, 199, 0, STOP, ""),
        ("sglang", {}, 200, 0, CUT, "Set max_tokens"),
        ("sglang", {"engine_args": '{"context_length": 50}'}, 42, 0, CUT, "args.context_length"),
        ("vllm", BOTH_LENGTHS, 43, 50, CUT, "engine_args.max_model_len"),
        ("vllm", {"max_model_len": -1, "engine_args": "[1]"}, 200, 4096, STOP, ""),
        ("mlx", {"context_size": -1}, 4096, 4096, CUT, ""),
        ("mlx", {"options": ["temp:1", "max_tokens:30"]}, 30, 4096, CUT, "max_tokens:30"),
    ],
)
def test_what_is_sent_for_no_limit_and_what_ended_the_reply(
    backend, loaded, tokens, sent, reason, cause
):
    limit = TokenLimit(backend, localai.ModelOptions(**{"context_size": 4096} | loaded))

    number, ending = reply_of(limit, tokens)

    assert (number, ending.reason) == (sent, reason)
    assert cause in ending.backend_limit
    assert bool(cause) == bool(ending.backend_limit)


@pytest.mark.parametrize(
    ("name", "target", "engine"),
    [
        ("big-vllm2", "10.0.0.5:50051", "vllm"),
        ("box", "vllm:50051", "vllm"),
        ("mac", "/backends/metal-mlx-vlm/run.sh", "mlx"),
        ("sglang", "/opt/vllm/run.sh", "sglang"),
        ("box", "/home/vllm/backends/own/run.sh", ""),
    ],
)
def test_an_engine_is_known_under_another_name(name, target, engine):
    assert engine_of(name, target) == engine


@pytest.mark.parametrize(
    ("engine", "replies"),
    [
        ("", [(200, 0, CUT), (200, 4096, STOP)]),
        ("", [(300, 0, STOP), (200, 0, STOP), (256, 0, STOP), (512, 0, CUT)]),
        ("sglang", [(200, 0, CUT), (200, 0, CUT)]),
    ],
)
def test_replies_show_whether_a_backend_has_a_short_limit(engine, replies):
    limit = TokenLimit(engine, localai.ModelOptions())
    for tokens, sent, reason in replies:
        number, ending = reply_of(limit, tokens)
        assert (number, ending.reason) == (sent, reason)
