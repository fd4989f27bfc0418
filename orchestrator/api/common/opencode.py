"""Tells opencode of a full context so that it compacts if that can help, and stops if not.

At an overflow it compacts its history and tries again, with no limit. If its own instructions and
tools are what fills the context, that never ends, so it gets an error of another kind.
"""

import json
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile

from orchestrator.api.common.replies import Events
from orchestrator.api.http.request_record import current_record
from orchestrator.conversation import Conversation, Message
from orchestrator.errors import ContextOverflow, InvalidRequest
from orchestrator.request import Request
from orchestrator.service.service import Service

# After a compaction, the rest has to hold the summary, the latest turns and a reply.
MAX_FIXED_SHARE = 2 / 3


class ContextTooSmall(InvalidRequest):
    code = "context_too_small"


def with_opencode_errors(
    events: Events, headers: Mapping[str, str], request: Request, service: Service
) -> Events:
    prompt = request.prompts[0]
    is_opencode = headers.get("user-agent", "").startswith("opencode/")
    if not (is_opencode and isinstance(prompt, Conversation)):
        return events
    system = takewhile(lambda message: message.role in ("system", "developer"), prompt.messages)
    fixed = replace(prompt, messages=(*system, Message("user", "Hi")))
    return _checking(events, replace(request, prompts=(fixed,), continue_final=False), service)


async def _checking(events: Events, fixed: Request, service: Service) -> Events:
    try:
        async with aclosing(events):
            async for batch in events:
                yield batch
    except ContextOverflow as overflow:
        num_tokens = await _count_tokens(fixed, service)
        if 0 < MAX_FIXED_SHARE * overflow.context_size < num_tokens:
            # It is rounded, as opencode takes a 500 or a 429 anywhere in a message for a status.
            raise ContextTooSmall(
                f"opencode's instructions and tools take about {round(num_tokens, -3):,} tokens, "
                f"and the context of {fixed.model!r} holds {overflow.context_size:,}, so "
                "compacting cannot make room. Raise its context_size, or give opencode fewer tools."
            ) from overflow
        if current_record.get().status:
            # A keep-alive has opened the stream, where it knows an overflow only in this form.
            error = {"code": overflow.code, "message": overflow.message}
            raise ContextOverflow(json.dumps({"type": "error", "error": error})) from overflow
        raise


async def _count_tokens(request: Request, service: Service) -> int:
    try:
        return len((await service.explain(request)).tokens)
    except ContextOverflow as overflow:
        return overflow.prompt_tokens
