import pytest

from backends.localai.token_limit import TokenLimit
from backends.protocol import localai_pb2 as localai
from backends.protocol import worker_pb2 as pb

STOP, CUT = pb.FINISH_REASON_END_TOKEN, pb.FINISH_REASON_CONTEXT_FULL
BOTH_LENGTHS = {"max_model_len": 9, "engine_args": '{"max_model_len": 50}'}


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

    ending = limit.ending(pb.GenerateRequest(), 7, tokens)

    assert (limit.to_send(pb.GenerateRequest()), ending.reason) == (sent, reason)
    assert cause in ending.backend_limit
    assert bool(cause) == bool(ending.backend_limit)
