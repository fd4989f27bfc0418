"""The base of the bodies of /v1/responses and /v1/messages."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from orchestrator.api.common.deferred_tools import with_deferred_definitions
from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.tools import ToolSelection
from orchestrator.conversation import Conversation, Message
from orchestrator.errors import InvalidRequest
from orchestrator.request import Request


class AgentBody(GenerationBody):
    """A body with one conversation and one reply, and its own field for the reply's schema."""

    n: Literal[1] = 1
    chat_template_kwargs: dict[str, Any] = {}

    def conversation_request(
        self,
        messages: Iterable[Message],
        offer: ToolSelection,
        effort: str,
        schema: dict[str, Any] | None,
        omissions: IgnoredFields,
    ) -> Request:
        conversation = Conversation(
            messages=tuple(messages),
            tools=offer.callable_tools(),
            reasoning_effort=effort,
            template_variables=self.chat_template_kwargs,
        )
        request = self.request_for((with_deferred_definitions(conversation),))
        constraints = offer.constrain(request.demands)
        if schema is not None:
            if constraints.has_document:
                param = "grammar" if self.grammar else "response_format"
                message = f"The request gives both an output format and {param}. Leave one out."
                raise InvalidRequest(message, param=param)
            constraints = replace(constraints, json_schema=schema)
        return replace(request, demands=constraints, notices=request.notices + omissions.notices())
