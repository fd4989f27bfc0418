"""The result of /v1/explain: a request's prompt, stops and settings, with nothing generated."""

import math
from dataclasses import dataclass, field

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.config.provenance import where_item
from orchestrator.config.settings import Setting, Settings
from orchestrator.conversation import MediaKind
from orchestrator.errors import InvalidRequest
from orchestrator.events import CacheAccount
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.load_options import LoadDefaults
from orchestrator.reply.edits import Edits
from orchestrator.reply.removals import EDIT_KEYS
from orchestrator.service.text.cache_account.accountant import CacheAccountant
from orchestrator.service.text.cache_account.history import PromptHistory
from orchestrator.service.text.load_settings import PLACEMENT_KEYS, load_settings
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.prompting import PreparedPrompt
from orchestrator.service.text.rendering import RenderedPrompt, Renderer
from orchestrator.service.text.system_prompt import system_prompts

__all__ = ["PLACEMENT_KEYS", "ExplainedMedia", "Explanation", "explain"]

USUAL_BYTES_PER_TOKEN = 4
NO_TOKENIZER = Notice(
    NoticeCode.USAGE_UNKNOWN,
    "This backend shows no tokens, so the prompt's count is an estimate from its length.",
)


@dataclass(frozen=True)
class ExplainedMedia:
    type: MediaKind
    part: str  # where the request has it
    offset: int  # of its marker in the prompt, in characters
    position: int  # of its first token
    tokens: int  # with those that the model wants around it
    bytes: int
    width: int | None  # of a picture, once it is upright
    height: int | None
    seconds: float | None  # of a sound


@dataclass(frozen=True)
class Explanation:
    prompt: str
    tokens: list[int]
    pieces: list[str]  # each token's text; a byte of a split character reads as \xNN
    special: list[int]  # the positions of the tokens that are markers
    healed: str
    stop: list[str]
    stop_sources: dict[str, str]  # "request", "vocabulary", "template", or a file and line
    settings: Settings
    warnings: list[Notice]
    cache: CacheAccount | None = None  # if it were sent now
    last_request: CacheAccount | None = None  # of the same key, to the same model
    media: list[ExplainedMedia] = field(default_factory=list)
    num_tokens: int = 0  # an estimate if the backend has no tokenizer
    # As text, since JavaScript rounds a large number. A reply also tells the one that it drew.
    seed: str | None = None
    messages: list[dict[str, str]] = field(default_factory=list)  # if the backend renders them


async def explain(
    plan: GenerationPlan,
    worker: Worker,
    history: PromptHistory | None = None,
    defaults: LoadDefaults | None = None,
    renderer: Renderer | None = None,
) -> Explanation:
    """The cache is asked only with a `history`, and the system prompt needs the `renderer`."""
    if len(plan.prompts) > 1:
        raise InvalidRequest("One prompt can be explained at a time. Send one.", param="prompt")
    (prompt,) = plan.prompts
    profile, model = plan.profile, plan.profile.model
    rules = plan.reply_rules(prompt)
    has_tokens = worker.can(pb.CAPABILITY_TOKENIZE)

    async def texts_of(tokens: list[int]) -> list[str]:
        return [*map(_as_text, await worker.detokenize(tokens))] if has_tokens else []

    end_tokens = [] if plan.settings["ignore_eos"].value else sorted(rules.end_tokens)
    stop = [*await texts_of(end_tokens), *rules.model_stops, *rules.request_stops]
    vocabulary = profile.facts.vocabulary
    own_end_tokens = [*vocabulary.end_tokens, *vocabulary.infill.end_tokens]
    own_ends = await texts_of(own_end_tokens)

    accountant = CacheAccountant(history or PromptHistory(), plan, worker)
    has_cache = history is not None and worker.can(pb.CAPABILITY_PROBE_CACHE)
    sent = prompt.tokens[:-1] if prompt.heal_prefix else prompt.tokens
    rendered, seed = prompt.rendered, plan.settings["seed"].value
    chat = rendered.prompt.chat or pb.Chat()
    estimate = math.ceil((len(rendered.text.encode()) + chat.ByteSize()) / USUAL_BYTES_PER_TOKEN)

    return Explanation(
        prompt=prompt.rendered.text,
        tokens=prompt.tokens,
        pieces=await texts_of(prompt.tokens),
        special=[
            position
            for position, token in enumerate(prompt.tokens)
            if profile.special_tokens.get(token) in profile.markers
        ],
        healed=_as_text(prompt.heal_prefix),
        stop=list(dict.fromkeys(stop)),
        stop_sources={text: _source_of_stop(text, plan, own_ends) for text in stop},
        settings={
            **load_settings(model, worker, defaults or LoadDefaults()),
            "template": prompt.rendered.template,
            **_part_settings(model),
            **_format_settings(prompt.rendered),
            **(await system_prompts(plan.request, rendered, renderer) if renderer else {}),
            **plan.settings,
            **_edit_settings(model, rules.edits),
        },
        warnings=[*profile.notices, *plan.notices, *([] if has_tokens else [NO_TOKENIZER])],
        cache=accountant.forecast(await worker.probe_cache(sent)) if has_cache else None,
        last_request=accountant.last.account if accountant.last else None,
        media=_explained_media(prompt),
        num_tokens=len(prompt.tokens) if has_tokens else estimate,
        seed=None if seed is None else str(seed),
        messages=[{"role": one.role, "content": one.content} for one in chat.messages],
    )


def _explained_media(prompt: PreparedPrompt) -> list[ExplainedMedia]:
    return [
        ExplainedMedia(
            type=place.media.kind,
            part=place.media.param,
            offset=place.start,
            position=span.start,
            tokens=span.num_tokens,
            bytes=len(place.media.data),
            width=span.width or None,
            height=span.height or None,
            seconds=round(span.seconds, 3) or None,
        )
        for place, span in zip(prompt.rendered.prompt.media, prompt.media, strict=False)
    ]


def _source_of_stop(text: str, plan: GenerationPlan, own_ends: list[str]) -> str:
    model = plan.profile.model
    if text in own_ends and not plan.settings["ignore_eos"].value:
        return "vocabulary"
    if text in model.config.stopwords:
        return where_item(model, "stopwords", model.config.stopwords.index(text))
    return "request" if text in plan.request.stop else "template"


def _edit_settings(model: Model, edits: Edits) -> Settings:
    return {
        f"{key}[{index}]": Setting(rule, where_item(model, key, index))
        for key in EDIT_KEYS
        for index, rule in enumerate(getattr(edits, key))
    }


def _part_settings(model: Model) -> Settings:
    """What the model brings beside its weights and its template."""
    config = model.config
    values = {
        "mmproj": config.mmproj,
        "lora_adapter": config.lora_adapter,
        "lora_adapters": list(config.lora_adapters),
        "draft_model": config.draft_model,
        "system_message": config.system_message,
        "messages": [message.model_dump() for message in config.messages],
    }
    return {key: Setting(value, model.where(key)) for key, value in values.items() if value}


def _format_settings(rendered: RenderedPrompt) -> Settings:
    if not (rendered.probed and rendered.tools):
        return {}
    return {"tool_format": Setting(rendered.probed.format.calls.name, rendered.template.source)}


def _as_text(piece: bytes) -> str:
    return piece.decode(errors="backslashreplace")
