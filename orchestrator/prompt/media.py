"""Finds the places of a conversation's media in its prompt.

A template sees only their placeholders, as text. As in llama-server, it never gets a part of type
"image", for which it would write a marker of its own: the worker adds the tokens that the model
wants around a picture, and they would be there twice.
"""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.conversation import Conversation, Media, split_at_media
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.markers import MediaPlace, PromptText

MEDIA_MARKER = "<__media__>"  # llama.cpp's. It is for people: only a MediaPlace means anything.


def for_template(conversation: Conversation) -> Conversation:
    if not (every := conversation.media):
        return conversation
    return replace(
        conversation,
        messages=tuple(replace(message, media=()) for message in conversation.messages),
        placeholders=tuple(replace(media, source="", data=b"") for media in every),
    )


def place_media(prompt: PromptText, every: Sequence[Media]) -> PromptText:
    """The prompt with a marker and a place for each placeholder."""
    if not every:
        return prompt
    texts: list[str] = []
    places: list[MediaPlace] = []
    plain: list[tuple[int, int]] = []
    old_end = new_end = 0
    for part in split_at_media(prompt.text, every):
        if isinstance(part, str):
            texts.append(part)
            old_end, new_end = old_end + len(part), new_end + len(part)
            shift = new_end - old_end
            while len(plain) < len(prompt.plain) and prompt.plain[len(plain)][0] < old_end:
                start, end = prompt.plain[len(plain)]
                plain.append((start + shift, end + shift))
        else:
            texts.append(MEDIA_MARKER)
            places.append(MediaPlace(new_end, new_end + len(MEDIA_MARKER), part))
            old_end, new_end = old_end + len(part.placeholder), new_end + len(MEDIA_MARKER)
    return replace(prompt, text="".join(texts), plain=tuple(plain), media=tuple(places))


def lost_media(prompt: PromptText, every: Sequence[Media]) -> tuple[Notice, ...]:
    placed = {place.media.placeholder for place in prompt.media}
    lost = ", ".join(media.param for media in every if media.placeholder not in placed)
    message = f"The template left {lost} out of the prompt. Put media into a user's message."
    return (Notice(NoticeCode.MESSAGE_LOST, message),) if lost else ()


def with_markers(conversation: Conversation) -> Conversation:
    """Its messages as the prompt shows them."""
    messages = (
        replace(message, content=place_media(PromptText(message.content), message.media).text)
        if message.media
        else message
        for message in conversation.messages
    )
    return replace(conversation, messages=tuple(messages))
