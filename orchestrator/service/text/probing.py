"""A chat template, together with what can be learned from it about the model's replies."""

import re
from dataclasses import dataclass

from orchestrator.config.settings import Setting
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.chat import ChatTemplate, JinjaTemplate
from orchestrator.prompt.format_probe import detect_format, try_tools
from orchestrator.prompt.turn_end import TurnEnd, probe_turn_end
from orchestrator.service.sandbox import LimitExceeded, Sandbox
from orchestrator.service.text.templates import OWN_TEMPLATE, ChosenTemplate

# Shapes that are never ordinary text: <|im_end|>, the same with wide bars, <start_of_turn>.
_UNMISTAKABLE_MARKER = re.compile(r"<\|\w+\|>|<｜[^<>｜]+｜>|<(?:start|end)_of_turn>")


@dataclass(frozen=True)
class ProbedTemplate:
    template: ChatTemplate
    setting: Setting  # its kind, and where it came from
    turn_end: TurnEnd
    format: ChatFormat
    notices: tuple[Notice, ...]
    failure: str = ""  # why nothing could be learned; a chat would then leak markers
    tool_notices: tuple[Notice, ...] = ()  # for requests with tools
    offers_tools: bool = False  # it serves those requests, whose replies may end in a call


async def probe_template(
    model: str, chosen: ChosenTemplate, markers: frozenset[str], sandbox: Sandbox
) -> ProbedTemplate:
    try:
        turn_end = await sandbox.call(model, probe_turn_end, chosen.template, markers)
        format = await sandbox.call(model, detect_format, chosen.template, markers)
        tool_notices = await _tool_failures(model, chosen.template, format, sandbox)
    except LimitExceeded as error:
        return ProbedTemplate(
            chosen.template, chosen.setting, TurnEnd(), PLAIN, (), failure=str(error)
        )
    notices = (*chosen.notices, *_foreign_markers(chosen, markers))
    return ProbedTemplate(
        chosen.template, chosen.setting, turn_end, format, notices, "", tool_notices
    )


async def _tool_failures(
    model: str, template: ChatTemplate, format: ChatFormat, sandbox: Sandbox
) -> tuple[Notice, ...]:
    """The generic prompt leaves template.function unused, which would hide that it is broken."""
    if isinstance(template, JinjaTemplate) or not (template.function and format.generic):
        return ()
    tried = await sandbox.call(model, try_tools, template)
    return tuple(notice for notice in tried.notices if notice.code == NoticeCode.TEMPLATE_FAILED)


def _foreign_markers(chosen: ChosenTemplate, markers: frozenset[str]) -> list[Notice]:
    template = chosen.template
    if chosen.setting == OWN_TEMPLATE:
        return []
    if isinstance(template, JinjaTemplate):
        text = template.source
    else:
        outer = template.chat or template.implicit
        text = " ".join([outer, template.chat_message, *template.roles.values()])
    foreign = sorted(set(_UNMISTAKABLE_MARKER.findall(text)) - markers)
    message = (
        f"{chosen.setting.source}: The template writes {', '.join(foreign)}, which the model's "
        "vocabulary lacks, so it may be another family's. Correct the `template` setting, or "
        "remove it to use the model's own."
    )
    return [Notice(NoticeCode.FOREIGN_MARKERS, message)] if foreign else []
