"""The limit on a reply that a backend is sent, and the limit that ended the reply.

LocalAI sends 0 when nothing sets max_tokens, and each backend reads that in its own way. Most take
-1 for a count, so it is never sent.
"""

import json
import re
from pathlib import PurePath

from backends.protocol import localai_pb2 as localai
from backends.protocol import worker_pb2 as pb

CONTEXT_SIZE = 4096  # LocalAI's default

# For these, 0 is all that the context has room for.
UNLIMITED_AT_ZERO = ("llama-cpp", "transformers")
# These turn 0 into one of the short limits, and take a number that is larger than the room left.
NEED_A_NUMBER = ("vllm", "mlx", "tinygrad")
# sglang refuses such a number, and exllama2 cuts the prompt to make room for it.
TAKE_NO_NUMBER = ("sglang", "exllama2")
ENGINE = re.compile("|".join([*UNLIMITED_AT_ZERO, *NEED_A_NUMBER, *TAKE_NO_NUMBER]))
SHORT_LIMITS = (200, 256, 512)

# The mlx backends put it before the request's limit.
MAX_TOKENS_OPTION = re.compile(r"max_tokens:\s*(\d{1,10})")


def engine_of(name: str, target: str) -> str:
    """As far as the backend's name tells, or else its host, its program or that one's folder."""
    path = PurePath(target.lower())
    found = filter(None, map(ENGINE.search, (name.lower(), path.name, path.parent.name)))
    return next((match[0] for match in found), "")


class TokenLimit:
    def __init__(self, engine: str, loaded: localai.ModelOptions) -> None:
        self._engine = engine
        self._needs_number = engine in NEED_A_NUMBER
        self._suspected_limits = set() if engine in UNLIMITED_AT_ZERO else set(SHORT_LIMITS)
        self._context_size = loaded.context_size
        self._length_key, self._max_model_len = _max_model_len(loaded)
        options = filter(None, map(MAX_TOKENS_OPTION.fullmatch, loaded.options))
        self._from_options = [int(option[1]) for option in options]

    def to_send(self, request: pb.GenerateRequest) -> int:
        if request.max_tokens or not self._needs_number:
            return request.max_tokens
        sizes = (self._max_model_len, self._context_size, CONTEXT_SIZE)
        return next(size for size in sizes if size > 0)

    def ending(
        self, request: pb.GenerateRequest, sent: int, prompt_tokens: int, tokens: int
    ) -> pb.Finished:
        """The protocol gives no reason, so the counts must tell. An unknown count is 0."""
        used_up = 0 < sent <= tokens
        if not sent:
            self._suspected_limits = {limit for limit in self._suspected_limits if limit >= tokens}

        def fills(size: int) -> bool:
            # Engines stop at the context's last token or the one before. One that goes past it
            # has a context of its own.
            return prompt_tokens > 0 and size - prompt_tokens - tokens in (0, 1)

        if used_up and request.max_tokens:
            return pb.Finished(reason=pb.FINISH_REASON_MAX_TOKENS)
        if tokens and tokens in self._from_options:
            return _cut(f"The option max_tokens:{tokens} ended it. Raise that, or remove it.")
        if self._max_model_len and (used_up or fills(self._max_model_len)):
            return _cut(
                f"It and the prompt filled the context of {self._max_model_len} tokens. "
                f"Shorten the prompt, or raise {self._length_key}."
            )
        if used_up or fills(self._context_size):
            return pb.Finished(reason=pb.FINISH_REASON_CONTEXT_FULL)
        if not sent and tokens in self._suspected_limits:
            self._needs_number = self._engine not in TAKE_NO_NUMBER
            return _cut(
                f"It has exactly {tokens} tokens, where several of LocalAI's backends stop unless "
                "they are given a limit. Set max_tokens in the request, or under parameters."
                + (" Or ask again, as it now gets one." if self._needs_number else "")
            )
        return pb.Finished(reason=pb.FINISH_REASON_END_TOKEN)


def _max_model_len(loaded: localai.ModelOptions) -> tuple[str, int]:
    """The context of vllm and sglang, which ignore context_size, and the key that sets it."""
    arguments = json.loads(loaded.engine_args or "{}")
    for name in ("max_model_len", "context_length"):
        size = arguments.get(name) if isinstance(arguments, dict) else None
        if isinstance(size, int) and 0 < size < 2**31:
            return f"engine_args.{name}", size
    return "max_model_len", max(0, loaded.max_model_len)


def _cut(cause: str) -> pb.Finished:
    return pb.Finished(reason=pb.FINISH_REASON_CONTEXT_FULL, backend_limit=cause)
