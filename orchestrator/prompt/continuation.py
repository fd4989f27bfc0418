"""Ends a prompt inside its final message, for a model that is to continue that message."""

import secrets
from dataclasses import replace

from orchestrator.conversation import Conversation
from orchestrator.errors import TemplateRefused

# Digits, which a template's escaping and changes of case leave alone.
END_OF_FINAL = str(10**17 + secrets.randbelow(9 * 10**17))


def mark_final(conversation: Conversation) -> Conversation:
    """Marks where a message to be continued ends. The mark also saves a last space from a trim."""
    *earlier, final = conversation.messages
    marked = replace(final, content=final.content + END_OF_FINAL)
    return replace(conversation, messages=(*earlier, marked))


def cut_at_mark(rendered: str) -> str:
    text, found, _ = rendered.rpartition(END_OF_FINAL)
    if not found or END_OF_FINAL in text:
        raise TemplateRefused("it does not write the message to be continued exactly once.")
    return text
