"""The per-model state that requests share: templates, chat format, stop tokens and edits."""

import asyncio
import logging
from dataclasses import dataclass, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.config.prompt_cache import own_cache_folder
from orchestrator.config.unused import without_keys
from orchestrator.conversation import Conversation
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.markers import looks_like_marker
from orchestrator.reply.edits import Edits
from orchestrator.service.sandbox import Sandbox
from orchestrator.service.text.overrides import apply_overrides
from orchestrator.service.text.probing import ProbedTemplate, probe_template
from orchestrator.service.text.templates import choose_backend_template, choose_chat_template
from orchestrator.tools.function_block.patterns import CallPatterns
from orchestrator.tools.function_block.planning import call_patterns

log = logging.getLogger("podium.service")


@dataclass(frozen=True)
class ModelProfile:
    model: Model
    facts: pb.ModelFacts
    chat: ProbedTemplate
    chat_with_tools: ProbedTemplate
    special_tokens: dict[int, str]
    control_tokens: dict[int, str]
    markers: frozenset[str]
    edits: Edits
    notices: tuple[Notice, ...]
    call_patterns: CallPatterns
    backend_chat: ProbedTemplate | None = None  # if the backend renders conversations itself

    def can(self, capability: pb.Capability.ValueType) -> bool:
        return capability in self.facts.capabilities

    @property
    def probe_failed(self) -> bool:
        templates = (self.chat, self.chat_with_tools, self.backend_chat)
        return any(probed.failure for probed in templates if probed)

    def without_stopwords(self) -> "ModelProfile":
        """Those that hold a marker stay, as the reply would run on into the next turn."""
        words = self.model.config.stopwords
        kept = tuple(word for word in words if any(marker in word for marker in self.markers))
        config = self.model.config.model_copy(update={"stopwords": kept})
        return replace(self, model=replace(self.model, config=config))

    def template_for(self, conversation: Conversation) -> ProbedTemplate:
        return self.backend_chat or (self.chat_with_tools if conversation.tools else self.chat)

    def end_tokens(self, probed: ProbedTemplate) -> frozenset[int]:
        calls, special = probed.format.calls, self.special_tokens
        markers = {probed.turn_end.marker, calls.handover if probed.offers_tools else ""} - {""}
        closers = [token for token, text in special.items() if text in markers]
        ends = frozenset([*self._own_end_tokens(probed), *closers])
        if probed.offers_tools and calls.own_message:
            # Only the text after this token shows whether it ends the turn.
            return frozenset(end for end in ends if special.get(end, "").strip() != calls.trigger)
        return ends

    def end_markers(self, probed: ProbedTemplate) -> tuple[str, ...]:
        """As text, for a model that spells them out."""
        spelled = [self.special_tokens.get(token, "") for token in self._own_end_tokens(probed)]
        # Spelled out, "</s>" may well be HTML. Only the template can say that it is not.
        unmistakable = [text for text in spelled if text.startswith(("<|", "<｜"))]
        return tuple(dict.fromkeys(filter(None, [probed.turn_end.marker, *unmistakable])))

    def _own_end_tokens(self, probed: ProbedTemplate) -> list[int]:
        tokens, inner = self.facts.vocabulary.end_tokens, probed.format.message_ends
        return [token for token in tokens if self.special_tokens.get(token) not in inner]


async def build_profile(model: Model, facts: pb.ModelFacts, sandbox: Sandbox) -> ModelProfile:
    log.debug(
        "%s: config in force: %s", model.name, model.config.model_dump_json(exclude_none=True)
    )
    vocabulary, config = facts.vocabulary, model.config
    special = {token.id: token.text for token in vocabulary.special_tokens}
    control = {token.id: token.text for token in vocabulary.special_tokens if token.control}
    markers = frozenset(
        text
        for token, text in special.items()
        if len(text) > 1 and (token in control or looks_like_marker(text))
    )
    plain, with_tools = (
        choose_chat_template(model, facts, name) for name in ("default", "tool_use")
    )
    chat = chat_with_tools = await probe_template(model.name, plain, markers, sandbox)
    if with_tools != plain:
        chat_with_tools = await probe_template(model.name, with_tools, markers, sandbox)
    chat, chat_with_tools = (
        apply_overrides(probed, model, markers) for probed in (chat, chat_with_tools)
    )
    chat_with_tools = replace(chat_with_tools, offers_tools=True)
    backends = choose_backend_template(model, facts, plain)
    backend_chat = (
        await probe_template(model.name, backends, markers, sandbox) if backends else None
    )
    patterns = call_patterns(config.function)
    edits = Edits(config.cutstrings, config.extract_regex, config.trimspace, config.trimsuffix)
    # Compiling a hostile regex takes seconds.
    regex_notices = await asyncio.to_thread(_regex_notices, model, edits, patterns)
    notices = (
        *without_keys(model.notices, facts.config_keys),
        *_load_notices(model, facts),
        *regex_notices,
    )
    for notice in notices:
        log.warning("%s: %s", model.name, notice.message)
    return ModelProfile(
        model,
        facts,
        chat,
        chat_with_tools,
        special,
        control,
        markers,
        edits,
        notices,
        patterns,
        backend_chat,
    )


def _load_notices(model: Model, facts: pb.ModelFacts) -> list[Notice]:
    notices = [
        Notice(NoticeCode.OPTION_IGNORED, warning, key=facts.warning_keys.get(warning, ""))
        for warning in facts.warnings
    ]
    config = model.config
    if config.grammar and pb.CAPABILITY_TOKENIZE not in facts.capabilities:
        message = f"{model.where('grammar')}: grammar is ignored, as this backend takes no grammar."
        notices.append(Notice(NoticeCode.IGNORED_KEY, message, location=model.locate("grammar")))
    if config.prompt_cache_path and (reason := _why_no_cache_folder(model, facts)):
        message = f"{model.where('prompt_cache_path')}: prompt_cache_path is ignored, as {reason}"
        place = model.locate("prompt_cache_path")
        notices.append(Notice(NoticeCode.IGNORED_KEY, message, location=place))
    stretched = config.rope_scaling or config.parameters.rope_freq_scale
    if 0 < facts.trained_context_size < facts.context_size and not stretched:
        message = (
            f"{model.where('context_size')}: The context of {facts.context_size} tokens is longer "
            f"than the {facts.trained_context_size} that the model was trained on. Replies past "
            "that length may make no sense."
        )
        place = model.locate("context_size")
        notices.append(Notice(NoticeCode.CONTEXT_BEYOND_TRAINING, message, location=place))
    return notices


def _why_no_cache_folder(model: Model, facts: pb.ModelFacts) -> str:
    if pb.CAPABILITY_PROBE_CACHE not in facts.capabilities:
        return "this backend keeps no prompts."
    if own_cache_folder(model) is None:
        return "it leads out of the models folder. Use --prompt-cache for a folder elsewhere."
    return ""


def _regex_notices(model: Model, edits: Edits, patterns: CallPatterns) -> list[Notice]:
    return [
        Notice(
            NoticeCode.BAD_REGEX,
            f"{model.where(*at, key, index)}: This {key} entry is skipped: {cause}",
        )
        for at, problems in (((), edits.problems), (("function",), patterns.problems))
        for key, index, cause in problems
    ]
