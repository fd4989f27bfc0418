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
    given = list(conversation.messages)
    stored = [Message(message.role, message.content) for message in config.messages]
    system = [Message("system", config.system_message)] if config.system_message else []
    if given[0].role in ("system", "developer"):
        # As in Ollama, it follows the stored messages in a chat, and leads them for one prompt.
        system = [] if request.earlier_tokens is None else [given.pop(0)]
    if request.earlier_tokens:
        stored = []  # those tokens hold them already
    return replace(conversation, messages=(*system, *stored, *given))
