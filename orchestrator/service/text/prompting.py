"""Renders and tokenizes one prompt of a request, and gives it its grammar.

A backend that offers no tokenizer gets text, and no grammar.
"""

import logging
from dataclasses import dataclass, field, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.conversation import Conversation, Media
from orchestrator.errors import ContextOverflow, InvalidRequest
from orchestrator.pool.worker.client import Worker
from orchestrator.prompt.markers import PromptText
from orchestrator.prompt.media import MEDIA_MARKER, for_template, lost_media, place_media
from orchestrator.request import Infill, Prompt, Request
from orchestrator.service.text.infill import InfillBuilder
from orchestrator.service.text.media_input.modalities import MODALITIES
from orchestrator.service.text.profile import ModelProfile
from orchestrator.service.text.rendering import RenderedPrompt, Renderer
from orchestrator.service.text.schema_check import SchemaCheck

log = logging.getLogger("podium.service")

# Clients shorten a prompt by the count in its refusal, so one up to this long is always counted.
ALWAYS_COUNTED_CHARS = 2**19
MOST_CHARS_PER_TOKEN = 32  # on average, over a text of that length; prose has four
USUAL_MIDDLE_TOKENS = 256  # the room that a cut file leaves to a reply with no limit of its own


@dataclass(frozen=True)
class PreparedPrompt:
    rendered: RenderedPrompt
    tokens: list[int]  # none if the backend takes text
    # If not empty, the last token is held back and the reply's first token must start with this.
    heal_prefix: bytes = b""
    grammar: str = ""
    schema_check: SchemaCheck | None = field(default=None, kw_only=True)
    media: tuple[pb.MediaSpan, ...] = field(default=(), kw_only=True)  # each with its file
    unplaced_media: tuple[pb.Media, ...] = field(default=(), kw_only=True)  # if it takes text


async def prepare_prompt(
    prompt: Prompt, request: Request, renderer: Renderer, worker: Worker
) -> PreparedPrompt:
    profile = renderer.profile
    log.debug("%s: prompt before templating: %r", profile.model.name, prompt)
    has_tokenizer = profile.can(pb.CAPABILITY_TOKENIZE)
    if not has_tokenizer and (refused := _needs_tokens(prompt, request, profile)):
        raise InvalidRequest(
            f"The backend of {profile.model.name!r} cannot {refused}. Leave that out, or use a "
            "model on llama-cpp or transformers."
        )
    if isinstance(prompt, tuple):
        _check_fits(len(prompt), profile, "prompt")
        text = b"".join(await worker.detokenize(prompt)).decode(errors="replace")
        prepared = PreparedPrompt(RenderedPrompt(PromptText(text)), list(prompt))
    elif isinstance(prompt, Infill):
        if templated := await renderer.infill(prompt, request):
            prepared = await _tokenized(templated, profile, worker)
        else:
            prepared = await _filled_in(prompt, request, profile, worker)
    else:
        if isinstance(prompt, Conversation):
            _check_length(prompt, profile)
            rendered = await renderer.chat(for_template(prompt), request)
            rendered = replace(rendered, prompt=place_media(rendered.prompt, prompt.media))
            if not has_tokenizer:
                return _for_text_backend(rendered, prompt)
            lost = lost_media(rendered.prompt, prompt.media)
            rendered = replace(rendered, notices=(*rendered.notices, *lost))
        elif request.raw and isinstance(prompt, str):
            rendered = RenderedPrompt(PromptText(prompt))
        else:
            rendered = await renderer.completion(prompt)
        if not has_tokenizer:
            return PreparedPrompt(rendered, [])
        prepared = await _tokenized(rendered, profile, worker)
    rendered = prepared.rendered
    grammar = await renderer.reply_grammar(rendered, request.demands)
    return replace(
        prepared,
        rendered=replace(rendered, notices=(*rendered.notices, *grammar.notices)),
        grammar=grammar.text,
        schema_check=renderer.schema_check(rendered, request.demands, grammar),
    )


def _needs_tokens(prompt: Prompt, request: Request, profile: ModelProfile) -> str:
    """What the request asks for that a backend without a tokenizer cannot do, if anything."""
    if request.demands.must_call or request.demands.has_document:
        return "hold a reply to a schema, a grammar or a tool_choice"
    if isinstance(prompt, tuple):
        return "read token ids"
    if isinstance(prompt, Infill):
        return "fill in the middle before a suffix"
    if isinstance(prompt, Conversation):
        if any(tool.strict for tool in prompt.tools):
            return "hold a call to a strict tool's schema"
        if request.continue_final and profile.backend_chat:
            return "continue a message"
    return ""


def _for_text_backend(rendered: RenderedPrompt, conversation: Conversation) -> PreparedPrompt:
    places = rendered.prompt.media
    if places and rendered.text.count(MEDIA_MARKER) > len(places):
        raise InvalidRequest(
            f"This model's backend would take {MEDIA_MARKER} in the text for a picture. Remove it.",
            param="messages",
        )
    every = [place.media for place in places] or conversation.media
    return PreparedPrompt(rendered, [], unplaced_media=tuple(map(_media_message, every)))


async def _tokenized(
    rendered: RenderedPrompt, profile: ModelProfile, worker: Worker
) -> PreparedPrompt:
    log.debug("%s: prompt after templating: %r", profile.model.name, rendered.text)
    param = "messages" if rendered.probed else "prompt"
    if len(rendered.text) > ALWAYS_COUNTED_CHARS:
        _check_fits(_fewest_tokens(rendered.prompt, profile), profile, param, exact=False)
    plain = [pb.Range(start=start, end=end) for start, end in rendered.prompt.plain]
    asked = pb.TokenizeRequest(text=rendered.text, plain=plain, as_prompt=True)
    for start, end, media in rendered.prompt.media:
        asked.media.add(range=pb.Range(start=start, end=end), media=_media_message(media))
    reply = await worker.tokenize_with_spans(asked)
    tokens, media_tokens = list(reply.ids), sum(span.num_tokens for span in reply.media)
    _check_fits(len(tokens), profile, param, media_tokens=media_tokens)
    for span, placed in zip(reply.media, asked.media, strict=True):
        span.media.CopyFrom(placed.media)
    heal_prefix = await _heal_prefix(rendered.text, tokens[-1], worker)
    return PreparedPrompt(rendered, tokens, heal_prefix, media=tuple(reply.media))


def _media_message(media: Media) -> pb.Media:
    kind = MODALITIES[media.kind].wire_kind
    return pb.Media(kind=kind, data=media.data, low_detail=media.low_detail, part=media.param)


async def _filled_in(
    infill: Infill, request: Request, profile: ModelProfile, worker: Worker
) -> PreparedPrompt:
    builder, text = InfillBuilder(profile, worker), infill.prefix + infill.suffix
    if infill.other_files is None and len(text) > ALWAYS_COUNTED_CHARS:
        _check_fits(_fewest_tokens(PromptText(text), profile), profile, "prompt", exact=False)
    limit = request.settings.get("max_tokens")
    reply_tokens = limit if isinstance(limit, int) else USUAL_MIDDLE_TOKENS
    built = await builder.build(infill, min(reply_tokens, profile.facts.context_size // 2))
    _check_fits(len(built), profile, "prompt")
    markers = profile.facts.vocabulary.infill
    opens_text = markers.spaced_prefix and built.tokens[-1] == markers.prefix
    rendered = RenderedPrompt(
        PromptText(built.text), notices=builder.notices, opens_turn=opens_text
    )
    heal_prefix = await _heal_prefix(built.text, built.tokens[-1], worker)
    return PreparedPrompt(rendered, list(built.tokens), heal_prefix)


def _check_length(conversation: Conversation, profile: ModelProfile) -> None:
    """Spares the template a history that cannot fit. Reasoning is left out, as many drop it."""
    num_chars = sum(len(tool.description) for tool in conversation.tools) + sum(
        len(message.content) + sum(len(call.arguments) for call in message.tool_calls)
        for message in conversation.messages
    )
    if num_chars > ALWAYS_COUNTED_CHARS and profile.can(pb.CAPABILITY_TOKENIZE):
        longest = min(profile.facts.vocabulary.longest_token_bytes, MOST_CHARS_PER_TOKEN)
        _check_fits(num_chars // max(1, longest), profile, "messages", exact=False)


def _fewest_tokens(prompt: PromptText, profile: ModelProfile) -> int:
    """A bound that spares the tokenizer a text which cannot fit."""
    return len(prompt.text) // max(1, profile.facts.vocabulary.longest_token_bytes)


def _check_fits(
    num_tokens: int, profile: ModelProfile, param: str, *, exact: bool = True, media_tokens: int = 0
) -> None:
    model, context_size = profile.model, profile.facts.context_size
    if num_tokens >= context_size:
        reason = profile.facts.context_reason
        raise ContextOverflow(
            f"The prompt has {'' if exact else 'at least '}{num_tokens} tokens, but the context of "
            f"{model.name!r} holds {context_size}, the reply included. Shorten the prompt, or "
            f"raise context_size in {model.where('context_size')}."
            + (f" Pictures and sounds take {media_tokens} of its tokens." if media_tokens else "")
            + (f" Why it has this size: {reason}." if reason else ""),
            param=param,
            prompt_tokens=num_tokens,
            context_size=context_size,
            exact=exact,
        )


async def _heal_prefix(text: str, last_token: int, worker: Worker) -> bytes:
    """Words carry their leading space, so a model that sees a lone space expects no word."""
    if not text.endswith(" ") or not worker.can(pb.CAPABILITY_HEAL):
        return b""
    (piece,) = await worker.detokenize([last_token])
    if not piece.endswith(b" "):
        return b""  # a marker swallowed the space
    # SentencePiece may have joined a space of its own to the text's.
    return piece if text[-len(piece) :].encode().endswith(piece) else piece[1:]
