"""Chooses a model's chat template, and records where it came from."""

import os
from dataclasses import dataclass, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.config.settings import Setting
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.backend_template import BackendTemplate
from orchestrator.prompt.go.localai import GoTemplates
from orchestrator.prompt.go.ollama.precedence import jinja_wins
from orchestrator.prompt.go.ollama.template import OllamaTemplate, UnknownRenderer
from orchestrator.prompt.jinja.template import THINKING_SWITCHES, JinjaTemplate
from orchestrator.prompt.template import ChatTemplate

NO_TEMPLATE = Setting("none", "default")
OWN_TEMPLATE = Setting("jinja", "the model's own")
BACKENDS_TEMPLATE = Setting("unknown", "the backend's own")
REQUESTS_TEMPLATE = Setting("ollama", "request")


@dataclass(frozen=True)
class ChosenTemplate:
    template: ChatTemplate
    setting: Setting  # its kind, and where it came from
    notices: tuple[Notice, ...] = ()


def go_templates(model: Model) -> GoTemplates:
    texts, config = model.templates, model.config
    separator = config.template.join_chat_messages_by_character
    return GoTemplates(
        chat=texts.chat,
        chat_message=texts.chat_message,
        completion=texts.completion,
        edit=texts.edit,
        function=texts.function,
        implicit=texts.implicit,
        roles=config.roles,
        system_prompt=config.system_prompt or "",
        separator="\n" if separator is None else separator,
        multimodal=config.template.multimodal or "",
    )


def choose_chat_template(model: Model, facts: pb.ModelFacts, name: str) -> ChosenTemplate:
    """`name` picks among the model's own templates, if it has one of that name."""
    if jinja := model.templates.jinja:
        where = model.where("template", "jinja")
        return ChosenTemplate(_jinja(jinja, model, facts), Setting("jinja", where))
    takes_text = pb.CAPABILITY_TOKENIZE not in facts.capabilities
    go, go_source = replace(go_templates(model), backend_finds_media=takes_text), _go_source(model)
    own = facts.chat_templates.get(name) or facts.chat_templates.get("default")
    wants_own = model.config.template.use_tokenizer_template
    has_localais = model.templates.chat or model.templates.chat_message
    if not (has_localais or (own and wants_own)) and (ollamas := _as_ollama(model, facts, own)):
        return ollamas
    if own and (wants_own or not go_source):
        return ChosenTemplate(_jinja(own, model, facts), OWN_TEMPLATE)
    if not go_source:
        message = (
            f"{model.name!r} has no chat template, so the messages were only joined. Set "
            f"template.chat or template.jinja in {model.where('template')}."
        )
        return ChosenTemplate(go, NO_TEMPLATE, (Notice(NoticeCode.NO_TEMPLATE, message),))
    if wants_own:
        message = (
            f"{model.where('template', 'use_tokenizer_template')}: use_tokenizer_template is set, "
            f"but the model has no template of its own, so {go_source} was used."
        )
        place = model.locate("template", "use_tokenizer_template")
        notice = Notice(NoticeCode.NO_TEMPLATE, message, location=place)
        return ChosenTemplate(go, Setting("go", go_source), (notice,))
    return ChosenTemplate(go, Setting("go", go_source))


def ollama_template(source: str, model: Model, facts: pb.ModelFacts) -> OllamaTemplate:
    config = model.config
    variables = config.chat_template_kwargs
    switches = (bool(variables[key]) for key in THINKING_SWITCHES if key in variables)
    return OllamaTemplate(
        source,
        thinks=next(switches, False if config.reasoning.disable else None),
        drops_old_thoughts=facts.architecture == "qwen3" or "deepseek-r1" in model.name.lower(),
    )


def _as_ollama(model: Model, facts: pb.ModelFacts, own: str | None) -> ChosenTemplate | None:
    """The template that Ollama would run, for a model that has one of its keys."""
    settings, source = model.config.template, model.templates.ollama
    if not (settings.renderer or source):
        return None
    if own and (settings.renderer or _prefers_own(model, own, facts.architecture)):
        return ChosenTemplate(_jinja(own, model, facts), OWN_TEMPLATE)
    if settings.renderer:
        setting = Setting("none", model.where("template", "renderer"))
        return ChosenTemplate(UnknownRenderer(settings.renderer), setting)
    setting = Setting("ollama", model.where("template", "ollama"))
    return ChosenTemplate(ollama_template(source, model, facts), setting)


def _prefers_own(model: Model, own: str, architecture: str) -> bool:
    settings = model.config.template
    if "use_tokenizer_template" in settings.model_fields_set:
        return settings.use_tokenizer_template
    if settings.parser:
        return False
    if (forced := os.environ.get("OLLAMA_GO_TEMPLATE", "").lower()) in ("0", "1", "false", "true"):
        return forced in ("0", "false")
    return jinja_wins(model.templates.ollama, own, architecture)


def choose_backend_template(
    model: Model, facts: pb.ModelFacts, ours: ChosenTemplate
) -> ChosenTemplate | None:
    """A backend that takes messages gets them if the YAML asks for that, or has no template."""
    config, offered = model.config, facts.capabilities
    is_able = pb.CAPABILITY_CHAT in offered and pb.CAPABILITY_TOKENIZE not in offered
    if not (is_able and (config.template.use_tokenizer_template or ours.setting == NO_TEMPLATE)):
        return None
    template = BackendTemplate(config.chat_template_kwargs, bool(config.reasoning.disable))
    return ChosenTemplate(template, BACKENDS_TEMPLATE)


def completion_template(model: Model, key: str = "completion") -> Setting:
    """`key` may also be "edit"."""
    if getattr(model.templates, key):
        return Setting("go", model.where("template", key))
    return Setting("go", source) if (source := _implicit_source(model)) else NO_TEMPLATE


def _go_source(model: Model) -> str | None:
    for key in ("chat", "chat_message"):
        if getattr(model.templates, key):
            return model.where("template", key)
    return _implicit_source(model)


def _implicit_source(model: Model) -> str | None:
    return f"{model.source}.tmpl" if model.templates.implicit else None


def _jinja(source: str, model: Model, facts: pb.ModelFacts) -> JinjaTemplate:
    vocabulary = facts.vocabulary
    texts = {token.id: token.text for token in vocabulary.special_tokens}
    tokens = {
        "bos_token": texts.get(vocabulary.bos, "") if vocabulary.HasField("bos") else "",
        "eos_token": texts.get(vocabulary.eos, "") if vocabulary.HasField("eos") else "",
    }
    switch = {"enable_thinking": False} if model.config.reasoning.disable else {}
    return JinjaTemplate(source, {**tokens, **switch} | model.config.chat_template_kwargs)
