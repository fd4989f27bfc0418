"""Puts a model's own system message and messages before those of a request."""

from dataclasses import replace

from orchestrator.config.schema.model import ModelConfig
from orchestrator.conversation import Conversation, Message
from orchestrator.request import Request


def with_stored_messages(
    conversation: Conversation, request: Request, config: ModelConfig
) -> Conversation:
    if not (config.system_message or config.messages):
        return conversation
    given = conversation.messages
    stored = [Message(message.role, message.content) for message in config.messages]
    if request.earlier_tokens:
        stored = []  # those tokens hold them already
    if config.system_message and given[0].role not in ("system", "developer"):
        stored.insert(0, Message("system", config.system_message))
    return replace(conversation, messages=(*stored, *given))
