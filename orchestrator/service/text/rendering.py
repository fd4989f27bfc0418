"""Renders a model's prompts and grammars in the sandbox, and blames a failure on its cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.config.settings import Setting
from orchestrator.conversation import Conversation, Message, OutputConstraints, Tool
from orchestrator.errors import BrokenConfig, InvalidRequest, TemplateRefused
from orchestrator.formats.families import CONFIGURED
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.grammar.builder import gbnf_as_lark
from orchestrator.grammar.reply import ReplyGrammar
from orchestrator.notice import Notice
from orchestrator.prompt.go.localai import render_completion, render_edit
from orchestrator.prompt.go.ollama.template import takes_suffix
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.markers import PromptText
from orchestrator.request import Edit, Infill, Request
from orchestrator.service.sandbox import LimitExceeded, Sandbox
from orchestrator.service.text.overrides import apply_overrides
from orchestrator.service.text.probing import ProbedTemplate, probe_template
from orchestrator.service.text.profile import ModelProfile
from orchestrator.service.text.schema_check import SchemaCheck
from orchestrator.service.text.stored_messages import with_stored_messages
from orchestrator.service.text.templates import (
    NO_TEMPLATE,
    REQUESTS_TEMPLATE,
    ChosenTemplate,
    completion_template,
    go_templates,
    ollama_template,
)
from orchestrator.tools.calling import ToolCalling
from orchestrator.tools.function_block.planning import plan_calling
from orchestrator.tools.generic import calling_for

REQUESTS_LANE = ""  # in the sandbox, whose other lanes have the names of models


@dataclass(frozen=True)
class RenderedPrompt:
    prompt: PromptText
    template: Setting = NO_TEMPLATE
    notices: tuple[Notice, ...] = ()
    probed: ProbedTemplate | None = None  # a completion has none
    tools: tuple[Tool, ...] = ()
    opens_turn: bool = False  # the reply is a new message, and continues no text
    calling: ToolCalling | None = None  # None is the usual way for its format

    @property
    def text(self) -> str:
        return self.prompt.text

    @property
    def dialect(self) -> ProbedTemplate | None:
        """The released name of `probed`."""
        return self.probed

    @property
    def format(self) -> ChatFormat:
        return self.probed.format if self.probed else PLAIN

    @property
    def tool_calling(self) -> ToolCalling:
        return self.calling or calling_for(self.format, self.tools)


class Renderer:
    def __init__(self, profile: ModelProfile, sandbox: Sandbox) -> None:
        self.profile = profile
        self._sandbox = sandbox
        self._name = profile.model.name

    async def completion(self, prompt: str | Edit) -> RenderedPrompt:
        if isinstance(prompt, Edit):
            return await self._edit(prompt)
        template = completion_template(self.profile.model)
        if template == NO_TEMPLATE:
            return RenderedPrompt(PromptText(prompt))
        with self._blaming(template):
            templates = go_templates(self.profile.model)
            rendered = await self._sandbox.call(self._name, render_completion, templates, prompt)
        return RenderedPrompt(PromptText(rendered.text), template, rendered.notices)

    async def chat(self, conversation: Conversation, request: Request) -> RenderedPrompt:
        profile, tools = self.profile, conversation.tools
        conversation = with_stored_messages(conversation, request, profile.model.config)
        probed = await self._requests_own(request) or profile.template_for(conversation)
        template, continues = probed.template, request.continue_final
        last = conversation.messages[-1]
        closes = continues is False and _is_unfinished(last)
        if continues is None:
            continues = template.continues_final_message and _is_unfinished(last)
        effort = conversation.reasoning_effort or profile.model.config.reasoning_effort or ""
        calling = self._tool_calling(probed.format, tools, request.demands)
        conversation = replace(
            conversation, continue_final=continues, closes_final=closes, reasoning_effort=effort
        )
        if not profile.backend_chat:  # a backend reads the calls of only the tools that it is sent
            conversation = conversation.without_deferred_tools()
        conversation = calling.prepare(conversation, request.demands)
        with self._blaming(probed.setting):
            if probed.failure:
                raise LimitExceeded(probed.failure)
            markers = profile.markers, probed.format.markers
            prompt, adapted = await self._sandbox.call(
                self._lane(probed.setting), template.build_prompt, conversation, *markers
            )
        notices = (*probed.notices, *(probed.tool_notices if tools else ()), *adapted)
        is_left_open = _is_unfinished(last) and prompt.text.endswith(last.content)
        opens_turn = not ((continues or is_left_open) and last.content)
        return RenderedPrompt(
            prompt, probed.setting, notices, probed, calling.tools, opens_turn, calling
        )

    async def infill(self, infill: Infill, request: Request) -> RenderedPrompt | None:
        """None unless one of Ollama's templates has a place for the suffix."""
        model = self.profile.model
        source = request.template or model.templates.ollama
        if not (source and infill.suffix and infill.other_files is None):
            return None
        setting = Setting("ollama", model.where("template", "ollama"))
        setting = REQUESTS_TEMPLATE if request.template else setting
        template, lane = ollama_template(source, model, self.profile.facts), self._lane(setting)
        with self._blaming(setting):
            if await self._sandbox.call(lane, takes_suffix, source):
                texts = infill.prefix, infill.suffix, self.profile.markers
                prompt = await self._sandbox.call(lane, template.build_infill, *texts)
                return RenderedPrompt(prompt, setting)
            if request.template:
                raise BrokenTemplate("it does not parse, or has no .Suffix")
        return None

    async def grammar(self, rendered: RenderedPrompt, constraints: OutputConstraints) -> str:
        return (await self.reply_grammar(rendered, constraints)).text

    async def reply_grammar(
        self, rendered: RenderedPrompt, constraints: OutputConstraints
    ) -> ReplyGrammar:
        if not (rendered.tools or constraints.has_document):
            constraints = replace(constraints, gbnf=await self._configured_grammar())
        calling = rendered.tool_calling
        if not calling.needs_grammar(constraints):
            return ReplyGrammar()
        prompt = rendered.text if rendered.probed else ""
        controls = {text: token for token, text in self.profile.control_tokens.items()}
        try:
            grammar = await self._sandbox.call_apart(
                calling.plan_grammar, rendered.format, prompt, constraints, controls
            )
        except LimitExceeded as error:
            raise InvalidRequest(
                f"The schema or grammar is too large: {error}. Simplify it."
            ) from None
        if not self.profile.can(pb.CAPABILITY_CONSTRAINTS):
            raise InvalidRequest(
                f"The backend of {self._name!r} cannot hold a reply to a schema, a grammar or a "
                "tool. Leave those out, or use another backend."
            )
        return grammar

    def schema_check(
        self, rendered: RenderedPrompt, constraints: OutputConstraints, grammar: ReplyGrammar
    ) -> SchemaCheck | None:
        """None where no schema is promised."""
        if not grammar.text:
            return None
        has_gaps = bool(grammar.notices)
        return SchemaCheck(self._sandbox, constraints.json_schema, rendered.tools, has_gaps)

    async def _requests_own(self, request: Request) -> ProbedTemplate | None:
        if not request.template:
            return None
        model, markers = self.profile.model, self.profile.markers
        template = ollama_template(request.template, model, self.profile.facts)
        chosen, lane = ChosenTemplate(template, REQUESTS_TEMPLATE), self._lane(REQUESTS_TEMPLATE)
        probed = await probe_template(lane, chosen, markers, self._sandbox)
        return apply_overrides(probed, model, markers)

    def _lane(self, template: Setting) -> str:
        """A client's slow template must not hold up those who use the model's."""
        return REQUESTS_LANE if template == REQUESTS_TEMPLATE else self._name

    def _tool_calling(
        self, format: ChatFormat, tools: tuple[Tool, ...], constraints: OutputConstraints
    ) -> ToolCalling:
        if not (tools and format.calls == CONFIGURED):
            return calling_for(format, tools, parallel=constraints.parallel_calls)
        model, patterns = self.profile.model, self.profile.call_patterns
        enforced = self.profile.can(pb.CAPABILITY_CONSTRAINTS)
        return plan_calling(model, patterns, tools, constraints, enforced=enforced)

    async def _edit(self, edit: Edit) -> RenderedPrompt:
        template = completion_template(self.profile.model, "edit")
        with self._blaming(template):
            templates = go_templates(self.profile.model)
            rendered = await self._sandbox.call(
                self._name, render_edit, templates, edit.input, edit.instruction
            )
        return RenderedPrompt(PromptText(rendered.text), template, rendered.notices)

    async def _configured_grammar(self) -> str:
        model = self.profile.model
        if not model.config.grammar:
            return ""
        try:
            await self._sandbox.call(self._name, gbnf_as_lark, model.config.grammar)
        except (InvalidRequest, LimitExceeded) as error:
            message = f"{model.where('grammar')}: grammar cannot be used. {error}"
            raise BrokenConfig(message) from None
        return model.config.grammar

    @contextmanager
    def _blaming(self, template: Setting) -> Iterator[None]:
        which = f"The template of {self._name!r} ({template.source})"
        try:
            yield
        except TemplateRefused as error:
            message = f"{which} refused the conversation: {error}"
            raise TemplateRefused(message, param="messages") from None
        except (BrokenTemplate, LimitExceeded) as error:
            if template == REQUESTS_TEMPLATE:
                message = f"template cannot be used: {error}. Correct it, or leave it out."
                raise InvalidRequest(message, param="template") from None
            raise BrokenConfig(
                f"{which} cannot be used: {error}. Correct it, or set another as template.jinja "
                f"in {self.profile.model.where('template', 'jinja')}."
            ) from None


def _is_unfinished(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls
