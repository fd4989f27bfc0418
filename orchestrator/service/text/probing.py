"""Probes a chat template for the model's end of turn, reasoning tags and call syntax."""

import re
from dataclasses import dataclass

from orchestrator.config.settings import Setting
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.template import ChatTemplate
from orchestrator.prompt.turn_end import TurnEnd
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
    template, setting = chosen.template, chosen.setting
    try:
        turn_end = await sandbox.call(model, template.probe_turn_end, markers)
        format = await sandbox.call(model, template.detect_format, markers)
        tool_faults = (
            await sandbox.call(model, template.unused_tool_faults) if format.generic else ()
        )
    except LimitExceeded as error:
        return ProbedTemplate(template, setting, TurnEnd(), PLAIN, (), failure=str(error))
    notices = (*chosen.notices, *_foreign_markers(chosen, markers))
    tool_notices = (*tool_faults, _generic_tools(model, setting)) if format.generic else ()
    return ProbedTemplate(template, setting, turn_end, format, notices, "", tool_notices)


def _generic_tools(model: str, template: Setting) -> Notice:
    return Notice(
        NoticeCode.GENERIC_TOOLS,
        f"The template of {model!r} ({template.source}) has no place for tools, or writes calls in "
        "an unknown form, so they were described in a generic prompt.",
    )


def _foreign_markers(chosen: ChosenTemplate, markers: frozenset[str]) -> list[Notice]:
    if chosen.setting == OWN_TEMPLATE:
        return []
    foreign = sorted(set(_UNMISTAKABLE_MARKER.findall(chosen.template.text)) - markers)
    message = (
        f"{chosen.setting.source}: The template writes {', '.join(foreign)}, which the model's "
        "vocabulary lacks, so it may be another family's. Correct the `template` setting, or "
        "remove it to use the model's own."
    )
    return [Notice(NoticeCode.FOREIGN_MARKERS, message)] if foreign else []
