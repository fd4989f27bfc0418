"""Has the sandbox build a model's prompts and grammars, and says whose fault a failure is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.config.settings import Setting
from orchestrator.conversation import Conversation, Message, OutputConstraints, Tool
from orchestrator.errors import BrokenConfig, InvalidRequest, TemplateRefused
from orchestrator.formats.families import CONFIGURED
from orchestrator.formats.format import PLAIN
from orchestrator.grammar.builder import gbnf_as_lark
from orchestrator.grammar.reply import build_grammar
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.chat import JinjaTemplate, build_chat_prompt
from orchestrator.prompt.go.localai import render_completion, render_edit
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.markers import PromptText
from orchestrator.request import Edit, Request
from orchestrator.service.sandbox import LimitExceeded, Sandbox
from orchestrator.service.text.probing import ProbedTemplate
from orchestrator.service.text.profile import ModelProfile
from orchestrator.service.text.templates import NO_TEMPLATE, completion_template, go_templates
from orchestrator.tools.function_block.calling import FunctionBlockPlan, plan_calling
from orchestrator.tools.generic import with_generic_tools, with_written_calls


@dataclass(frozen=True)
class RenderedPrompt:
    prompt: PromptText
    template: Setting = NO_TEMPLATE
    notices: tuple[Notice, ...] = ()
    dialect: ProbedTemplate | None = None  # a completion has none
    tools: tuple[Tool, ...] = ()
    opens_turn: bool = False  # the reply is a new message, and continues no text
    calling: FunctionBlockPlan | None = None  # if the YAML's `function` block applies

    @property
    def text(self) -> str:
        return self.prompt.text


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
        tools = conversation.tools
        dialect = self.profile.chat_with_tools if tools else self.profile.chat
        continues = request.continue_final
        if continues is None:
            # LocalAI opens a new turn, and a Go template renders as it does there.
            is_jinja = isinstance(dialect.template, JinjaTemplate)
            continues = is_jinja and _is_unfinished(conversation.messages[-1])
        model, calling = self.profile.model, None
        effort = conversation.reasoning_effort or model.config.reasoning_effort or ""
        conversation = replace(conversation, continue_final=continues, reasoning_effort=effort)
        notices = dialect.notices + (dialect.tool_notices if tools else ())
        if tools and dialect.format.calls == CONFIGURED:
            enforced = pb.CAPABILITY_CONSTRAINTS in self.profile.facts.capabilities
            patterns = self.profile.call_patterns
            calling = plan_calling(model, patterns, tools, request.demands, enforced=enforced)
            tools = calling.tools
            conversation = replace(
                conversation, tools=calling.shown_tools, under_grammar=calling.under_grammar
            )
        elif tools and dialect.format.generic:
            conversation = with_generic_tools(conversation, request.demands)
            notices += (self._generic_tools_notice(dialect),)
        else:
            conversation = with_written_calls(conversation, dialect.format)
        with self._blaming(dialect.setting):
            if dialect.failure:
                raise LimitExceeded(dialect.failure)
            prompt, adapted = await self._sandbox.call(
                self._name,
                build_chat_prompt,
                dialect.template,
                conversation,
                self.profile.markers,
                dialect.format.markers,
            )
        opens_turn = not (continues and conversation.messages[-1].content)
        return RenderedPrompt(
            prompt, dialect.setting, notices + adapted, dialect, tools, opens_turn, calling
        )

    async def grammar(self, rendered: RenderedPrompt, demands: OutputConstraints) -> str:
        shape = rendered.calling.shape if rendered.calling else None
        if not (rendered.tools or demands.has_document):
            demands = replace(demands, gbnf=await self._configured_grammar())
        if not (shape if rendered.calling else rendered.tools or demands.has_document):
            return ""
        format, prompt = (
            (rendered.dialect.format, rendered.text) if rendered.dialect else (PLAIN, "")
        )
        controls = {text: token for token, text in self.profile.control_tokens.items()}
        try:
            grammar = await self._sandbox.call(
                self._name, build_grammar, format, prompt, rendered.tools, demands, controls, shape
            )
        except LimitExceeded as error:
            raise InvalidRequest(
                f"The schema or grammar is too large: {error}. Simplify it."
            ) from None
        if grammar and pb.CAPABILITY_CONSTRAINTS not in self.profile.facts.capabilities:
            raise InvalidRequest(
                f"The backend of {self._name!r} cannot hold a reply to a schema, a grammar or a "
                "tool. Leave those out, or use another backend."
            )
        return grammar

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

    def _generic_tools_notice(self, dialect: ProbedTemplate) -> Notice:
        return Notice(
            NoticeCode.GENERIC_TOOLS,
            f"The template of {self._name!r} ({dialect.setting.source}) has no place for tools, or "
            "writes calls in an unknown form, so they were described in a generic prompt.",
        )

    @contextmanager
    def _blaming(self, template: Setting) -> Iterator[None]:
        which = f"The template of {self._name!r} ({template.source})"
        try:
            yield
        except TemplateRefused as error:
            message = f"{which} refused the conversation: {error}"
            raise TemplateRefused(message, param="messages") from None
        except (BrokenTemplate, LimitExceeded) as error:
            raise BrokenConfig(
                f"{which} cannot be used: {error}. Correct it, or set another as template.jinja "
                f"in {self.profile.model.where('template', 'jinja')}."
            ) from None


def _is_unfinished(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls
