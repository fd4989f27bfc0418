"""The result of /v1/explain: a request's prompt, stops and settings, with nothing generated."""

from dataclasses import dataclass, field

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.config.settings import Setting, Settings
from orchestrator.conversation import MediaKind
from orchestrator.errors import InvalidRequest
from orchestrator.events import CacheAccount
from orchestrator.notice import Notice
from orchestrator.pool.worker.client import Worker
from orchestrator.service.text.cache_account.accountant import CacheAccountant
from orchestrator.service.text.cache_account.history import PromptHistory
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.prompting import PreparedPrompt
from orchestrator.service.text.rendering import RenderedPrompt

PLACEMENT_KEYS = (
    "gpu_layers",
    "tensor_split",
    "main_gpu",
    "cpu_moe",
    "n_cpu_moe",
    "override_tensor",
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


async def explain(
    plan: GenerationPlan, worker: Worker, history: PromptHistory | None = None
) -> Explanation:
    if len(plan.prompts) > 1:
        raise InvalidRequest("One prompt can be explained at a time. Send one.", param="prompt")
    (prompt,) = plan.prompts
    profile, model = plan.profile, plan.profile.model
    rules = plan.reply_rules(prompt)
    pieces = await worker.detokenize(prompt.tokens)
    ignored = plan.settings["ignore_eos"].value
    end_tokens = await worker.detokenize([] if ignored else sorted(rules.end_tokens))
    stop = [*map(_as_text, end_tokens), *rules.model_stops, *rules.request_stops]
    vocabulary = profile.facts.vocabulary
    own_end_tokens = [*vocabulary.end_tokens, *vocabulary.infill.end_tokens]
    own_ends = [*map(_as_text, await worker.detokenize(own_end_tokens))]

    accountant = CacheAccountant(history or PromptHistory(), plan, worker)
    has_cache = worker.can(pb.CAPABILITY_PROBE_CACHE)
    sent = prompt.tokens[:-1] if prompt.heal_prefix else prompt.tokens

    def source(key: str, otherwise: str) -> str:
        return model.where(key) if getattr(model.config, key) else otherwise

    return Explanation(
        prompt=prompt.rendered.text,
        tokens=prompt.tokens,
        pieces=[_as_text(piece) for piece in pieces],
        special=[
            position
            for position, token in enumerate(prompt.tokens)
            if profile.special_tokens.get(token) in profile.markers
        ],
        healed=_as_text(prompt.heal_prefix),
        stop=list(dict.fromkeys(stop)),
        stop_sources={text: _source_of_stop(text, plan, own_ends) for text in stop},
        settings={
            "backend": Setting(worker.backend, source("backend", "greedy loading")),
            "context_size": Setting(profile.facts.context_size, source("context_size", "default")),
            **_load_settings(model, profile.facts),
            "template": prompt.rendered.template,
            **_part_settings(model),
            **_format_settings(prompt.rendered),
            **plan.settings,
        },
        warnings=[*profile.notices, *plan.notices],
        cache=accountant.forecast(await worker.probe_cache(sent)) if has_cache else None,
        last_request=accountant.last.account if accountant.last else None,
        media=_explained_media(prompt),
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
        return model.where("stopwords", model.config.stopwords.index(text))
    return "request" if text in plan.request.stop else "template"


def _load_settings(model: Model, facts: pb.ModelFacts) -> Settings:
    settings = {}
    if facts.context_reason:
        settings["context_reason"] = Setting(facts.context_reason, "default")
    if facts.memory.placement:
        keys = [key for key in PLACEMENT_KEYS if getattr(model.config, key) not in (None, ())]
        source = model.where(keys[0]) if keys else "default"
        settings["placement"] = Setting(facts.memory.placement, source)
    return settings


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
