"""Which media a model takes, and what becomes of the others."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.conversation import Conversation, Media, MediaKind, Message, join_parts
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode

RESULT_ROLES = ("tool", "function")
MOST_SUGGESTED = 3


@dataclass(frozen=True)
class Modality:
    capability: pb.Capability.ValueType
    wire_kind: pb.MediaKind.ValueType
    noun: str
    verb: str


MODALITIES: dict[MediaKind, Modality] = {
    "image": Modality(pb.CAPABILITY_SEE, pb.MEDIA_KIND_IMAGE, "picture", "see images"),
    "audio": Modality(pb.CAPABILITY_HEAR, pb.MEDIA_KIND_AUDIO, "sound", "hear audio"),
}


class UnsupportedModality(InvalidRequest):
    code = "unsupported_modality"


def takes(facts: pb.ModelFacts, media: Media) -> bool:
    return MODALITIES[media.kind].capability in facts.capabilities


def leave_out_of_results(
    conversation: Conversation, facts: pb.ModelFacts
) -> tuple[Conversation, tuple[Notice, ...]]:
    """An agent cannot take a tool's result back, so an error would recur in every later turn."""
    names: dict[str, None] = {}

    def shown(part: str | Media) -> str:
        if isinstance(part, str) or takes(facts, part):
            return part if isinstance(part, str) else part.placeholder
        names[name := part.part_type or part.kind] = None
        return f"[{name} left out]"

    def adapted(message: Message) -> Message:
        kept = tuple(media for media in message.media if takes(facts, media))
        if message.role not in RESULT_ROLES or len(kept) == len(message.media):
            return message
        return replace(message, content=join_parts(map(shown, message.parts())), media=kept)

    messages = tuple(map(adapted, conversation.messages))
    if not names:
        return conversation, ()
    message = (
        f"The model takes no content of these types, so it was left out of tools' results: "
        f"{', '.join(map(repr, names))}."
    )
    return replace(conversation, messages=messages), (Notice(NoticeCode.CONTENT_IGNORED, message),)


def refusal(
    media: Media,
    model: Model,
    others: Iterable[tuple[Model, pb.ModelFacts | None]],
    projector_fault: str = "",
) -> UnsupportedModality:
    """Of a model that has not been inspected yet, a projector is taken to be one that sees."""
    modality = MODALITIES[media.kind]
    able = [
        repr(other.name)
        for other, facts in others
        if other.name != model.name
        and (takes(facts, media) if facts else media.kind == "image" and other.config.mmproj)
    ]
    if able:
        advice = f"Ask a model that can, such as {' or '.join(able[:MOST_SUGGESTED])}"
    elif media.kind == "image":
        advice = "Install a model that can, as with `podium models install smolvlm-256m`"
    else:
        advice = "Ask a model whose projector (mmproj) takes audio"
    return UnsupportedModality(
        f"{media.param} is a {modality.noun}, but {model.name!r} cannot {modality.verb}: it takes "
        f"no {media.kind} input. {advice}, or leave that part out. {projector_fault}".rstrip(),
        param=media.param,
    )
