"""From before templates and tool calling had interfaces, and text prompts shared the one path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from backends.protocol import worker_pb2 as pb
from orchestrator.config.settings import Settings
from orchestrator.conversation import Conversation, OutputConstraints, Tool
from orchestrator.formats.format import ChatFormat
from orchestrator.prompt.format_probe import TOOL_PROBE
from orchestrator.prompt.go.localai import GoRendering, GoTemplates
from orchestrator.prompt.markers import PromptText
from orchestrator.prompt.template import ChatTemplate, Notices, TextTemplate
from orchestrator.prompt.turn_end import TurnEnd
from orchestrator.reply.edits import Edits
from orchestrator.reply.processor import OutputRules
from orchestrator.request import LineLimits, Request
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.prompting import PreparedPrompt, prepare_prompt
from orchestrator.service.text.rendering import Renderer
from orchestrator.tools.calling import ToolCalling
from orchestrator.tools.function_block.calling import FunctionBlockCalling
from orchestrator.tools.function_block.grammar import CallLayout
from orchestrator.tools.function_block.parser import FunctionBlockRules
from orchestrator.tools.function_block.patterns import CallPatterns
from orchestrator.tools.generic import calling_for
from orchestrator.tools.native import NO_TOOLS


def build_chat_prompt(
    template: ChatTemplate,
    conversation: Conversation,
    markers: frozenset[str],
    own_markers: frozenset[str] = frozenset(),
) -> tuple[PromptText, Notices]:
    return template.build_prompt(conversation, markers, own_markers)


def render_conversation(
    template: TextTemplate, conversation: Conversation, *, add_generation_prompt: bool = True
) -> str:
    return template.render_unguarded(conversation, add_generation_prompt=add_generation_prompt)


def recognise_format(template: ChatTemplate, markers: frozenset[str] = frozenset()) -> ChatFormat:
    return template.detect_format(markers)


def learn_turn_end(template: ChatTemplate, markers: frozenset[str]) -> TurnEnd:
    return template.probe_turn_end(markers)


def try_tools(template: GoTemplates) -> GoRendering:
    return GoRendering(*template.render(TOOL_PROBE))


def build_grammar(
    format: ChatFormat,
    prompt: str,
    tools: Sequence[Tool],
    demands: OutputConstraints,
    control_tokens: Mapping[str, int],
    shape: CallLayout | None = None,
) -> str:
    calling: ToolCalling = calling_for(format, tools)
    if shape:
        calling = FunctionBlockCalling(
            (), (*tools,), True, shape, FunctionBlockRules(CallPatterns())
        )
    return calling.build_grammar(format, prompt, demands, control_tokens)


@dataclass(frozen=True)
class ReplyRules:
    """An `OutputProcessor` takes it for `OutputRules`."""

    end_tokens: frozenset[int] = frozenset()
    hidden_tokens: frozenset[int] = frozenset()
    model_stops: tuple[str, ...] = ()
    request_stops: tuple[str, ...] = ()
    skip_prefix: bytes = b""
    heals: bool = False
    lead: str = ""
    edits: Edits = field(default_factory=Edits)
    format: ChatFormat | None = None
    prompt: str = ""
    tools: tuple[Tool, ...] = ()
    call_reading: FunctionBlockRules | None = None
    splits_reasoning: bool = True
    shows_reasoning: bool = True

    line_limits = LineLimits()
    buffers = OutputRules.buffers
    call_header = OutputRules.call_header

    @property
    def tool_calling(self) -> ToolCalling:
        if self.call_reading:
            return FunctionBlockCalling(self.tools, self.tools, False, None, self.call_reading)
        return calling_for(self.format, self.tools) if self.format else NO_TOOLS


@dataclass(frozen=True)
class ChatPrompt(PreparedPrompt):
    chat: pb.Chat | None = None

    def __post_init__(self) -> None:
        prompt = replace(self.rendered.prompt, chat=self.chat)
        object.__setattr__(self, "rendered", replace(self.rendered, prompt=prompt))


async def plan_without_tokens(
    request: Request, renderer: Renderer, settings: Settings
) -> GenerationPlan:
    worker: Any = None  # it is asked only to tokenize
    prompts = [await prepare_prompt(one, request, renderer, worker) for one in request.prompts]
    return GenerationPlan(request, renderer.profile, settings, prompts)
