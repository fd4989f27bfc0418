"""Applies the YAML's `reasoning` and `function` blocks to a probed template."""

from dataclasses import replace

from orchestrator.config.catalog import Model
from orchestrator.config.schema.reasoning import ReasoningConfig
from orchestrator.formats.families import BUILT_IN_SYNTAXES, CONFIGURED, MISTRAL_NEMO
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.harmony import Harmony
from orchestrator.formats.thinking import ThinkTags
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.template import ChatTemplate
from orchestrator.service.text.probing import ProbedTemplate
from orchestrator.tools.function_block.planning import call_syntax_text

_TAG_KEYS = ("tag_pairs", "thinking_start_tokens", "disable_reasoning_tag_prefill")


def apply_overrides(
    probed: ProbedTemplate, model: Model, markers: frozenset[str]
) -> ProbedTemplate:
    format, settings = probed.format, model.config.reasoning
    notices, tool_notices = list(probed.notices), list(probed.tool_notices)
    if isinstance(format.reasoning, Harmony):
        cause = "this model marks its reasoning with channels, not with tags"
        set_keys = [key for key in _TAG_KEYS if getattr(settings, key)]
        notices += [_unused(model, "reasoning", key, cause) for key in set_keys]
    else:
        tags = _with_tags(format.reasoning, settings, probed.template)
        format = replace(format, reasoning=tags)
    if format.calls == CONFIGURED:
        format = _with_regex_markers(format, model, markers)
    else:
        cause = "it is for a Go template that shows the tools"
        # These two only turn off what such a template has no use for anyway.
        values = model.config.function.model_dump(
            exclude_defaults=True, exclude={"disable_no_action": True, "grammar": {"disable"}}
        )
        set_keys = [key for key, value in values.items() if value]
        tool_notices += [_unused(model, "function", key, cause) for key in set_keys]
    return replace(probed, format=format, notices=tuple(notices), tool_notices=tuple(tool_notices))


def _with_tags(tags: ThinkTags, settings: ReasoningConfig, template: ChatTemplate) -> ThinkTags:
    named = {pair.start: pair.end for pair in settings.tag_pairs}
    for start in settings.thinking_start_tokens:
        closer = f"{start[0]}/{start[1:]}" if start[0] in "<[" else tags.closer
        named.setdefault(start, dict(tags.pairs).get(start, closer))
    usual = [pair for pair in template.assumed_reasoning_tags if pair not in tags.pairs]
    return replace(
        tags,
        alternatives=(*named.items(), *usual),
        expected=(tags.expected or bool(named)) and not settings.disable,
        prefilled=not settings.disable_reasoning_tag_prefill,
    )


def _with_regex_markers(format: ChatFormat, model: Model, markers: frozenset[str]) -> ChatFormat:
    """A control token is hidden from the reply, unless something looks for it."""
    syntax_text = call_syntax_text(model.config.function)
    built_in = (marker for syntax in BUILT_IN_SYNTAXES for marker in syntax.markers)
    sought = " ".join([syntax_text, *built_in, MISTRAL_NEMO.trigger])
    return replace(format, regex_markers=frozenset(each for each in markers if each in sought))


def _unused(model: Model, section: str, key: str, cause: str) -> Notice:
    message = f"{model.where(section, key)}: {section}.{key} has no effect here, as {cause}."
    return Notice(NoticeCode.IGNORED_KEY, message, location=model.locate(section, key))
