"""Finds the keys that belong to another kind of chat template than the one in force."""

import re
from collections.abc import Iterator

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.notice import NoticeCode
from orchestrator.prompt.go.localai import GoTemplates
from orchestrator.prompt.go.ollama.template import UnknownRenderer
from orchestrator.service.doctor.findings import Finding, error, place_of, warning
from orchestrator.service.text.templates import (
    ChosenTemplate,
    choose_backend_template,
    choose_chat_template,
)

_WRITES_LABEL = re.compile(r"\.Role\b")


def check_idle_keys(model: Model, facts: pb.ModelFacts) -> Iterator[Finding]:
    if pb.CAPABILITY_GENERATE not in facts.capabilities:
        return
    ours = choose_chat_template(model, facts, "default")
    chosen = choose_backend_template(model, facts, ours) or ours
    template = chosen.template
    if isinstance(template, UnknownRenderer):
        message = f"It cannot chat: {template.fault}. Install that, or set template.jinja."
        yield error(model, "bad_template", place_of(model, "template", "renderer"), message)
    idle = (
        _under_go(model, template) if isinstance(template, GoTemplates) else _go_keys(model, chosen)
    )
    for key, cause in idle:
        message = f"{key} has no effect, as {cause}."
        yield warning(model, NoticeCode.IGNORED_KEY, place_of(model, *key.split(".")), message)


def _go_keys(model: Model, chosen: ChosenTemplate) -> Iterator[tuple[str, str]]:
    settings = model.config.template
    if settings.jinja:
        source, way_out = "template.jinja", "remove template.jinja"
    elif settings.use_tokenizer_template:
        source, way_out = f"{chosen.setting.source} template", "remove use_tokenizer_template"
    else:
        source, way_out = f"{chosen.setting.source} template", "set template.chat"
    is_set = {
        "roles": bool(model.config.roles),
        "template.chat": bool(settings.chat),
        "template.chat_message": bool(settings.chat_message),
        "template.function": bool(settings.function),
        "template.join_chat_messages_by_character": (
            settings.join_chat_messages_by_character is not None
        ),
    }
    cause = f"it is for Go templates, and {source} writes the chat. Remove it, or {way_out}"
    return ((key, cause) for key in is_set if is_set[key])


def _under_go(model: Model, templates: GoTemplates) -> Iterator[tuple[str, str]]:
    if model.config.chat_template_kwargs:
        yield "chat_template_kwargs", "no Jinja template writes the chat. Remove it"
    # This label also changes .RoleName.
    has_labels = templates.roles and "assistant_function_call" not in templates.roles
    if has_labels and templates.chat_message and not _WRITES_LABEL.search(templates.chat_message):
        yield "roles", "template.chat_message does not write {{.Role}}. Remove it, or add that"
