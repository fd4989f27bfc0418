"""A conversation as a prompt, through either kind of template."""

from dataclasses import replace
from typing import Any

from orchestrator.conversation import Conversation, ToolCall
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice
from orchestrator.prompt.go.localai import GoTemplates, render_chat
from orchestrator.prompt.jinja.adapt import render_adapted
from orchestrator.prompt.jinja.capabilities import probe_capabilities
from orchestrator.prompt.jinja.environment import GLOBAL_NAMES, render_jinja
from orchestrator.prompt.jinja.environment import JinjaTemplate as JinjaTemplate
from orchestrator.prompt.jinja.message_format import parse_arguments, to_json, to_template_variables
from orchestrator.prompt.jinja.rewrites import each_call, plain_arguments
from orchestrator.prompt.jinja.tracing import cut_at_mark, mark_final
from orchestrator.prompt.markers import MarkerGuard, PromptText

ChatTemplate = JinjaTemplate | GoTemplates

_THINKING_SWITCHES = ("enable_thinking", "thinking")
_RESERVED_VARIABLES = GLOBAL_NAMES | {
    *("messages", "tools", "functions", "add_generation_prompt", "continue_final_message"),
    *(f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")),
}


def build_chat_prompt(
    template: ChatTemplate,
    conversation: Conversation,
    markers: frozenset[str],
    own_markers: frozenset[str] = frozenset(),
) -> tuple[PromptText, tuple[Notice, ...]]:
    """In an assistant's text, `own_markers` are the model's own and stay markers."""
    _check_request(conversation)
    if isinstance(template, JinjaTemplate):
        conversation = _with_plain_arguments(conversation)
    guard = MarkerGuard(markers, [repr(template), repr(conversation)])
    protected = _protect(conversation, guard, own_markers)
    if isinstance(template, GoTemplates):
        text, notices = _render_go(template, protected)
    else:
        text, notices = _render_jinja(template, protected, add_generation_prompt=True)
    return guard.restore(text), notices


def render_conversation(
    template: JinjaTemplate, conversation: Conversation, *, add_generation_prompt: bool = True
) -> str:
    """The prompt for a conversation of our own making, in which markers need no guard."""
    _check_request(conversation)
    return _render_jinja(template, _with_plain_arguments(conversation), add_generation_prompt)[0]


def _check_request(conversation: Conversation) -> None:
    if reserved := _RESERVED_VARIABLES.intersection(conversation.template_variables):
        raise InvalidRequest(
            f"The template variable {min(reserved)!r} is set by the server. Leave it out.",
            param="chat_template_kwargs",
        )
    continuable = any(
        m.role == "assistant" and not m.tool_calls for m in conversation.messages[-1:]
    )
    if conversation.continue_final and not continuable:
        raise InvalidRequest(
            "Only an assistant message without tool calls can be continued. Put one last.",
            param="messages",
        )


def _with_plain_arguments(conversation: Conversation) -> Conversation:
    return replace(conversation, messages=tuple(plain_arguments(conversation.messages)))


def _protect(
    conversation: Conversation, guard: MarkerGuard, own_markers: frozenset[str]
) -> Conversation:
    def protect_decoded(call: ToolCall) -> ToolCall:
        # JSON hides a marker that holds a quote, until the arguments are decoded.
        decoded = parse_arguments(call.arguments)
        flagged = guard.protect(decoded)
        return call if flagged == decoded else replace(call, arguments=to_json(flagged))

    protected = guard.protect(conversation)
    messages = tuple(
        replace(guarded, content=guard.protect_text(given.content, own_markers))
        if given.role == "assistant"
        else guarded
        for given, guarded in zip(conversation.messages, protected.messages, strict=True)
    )
    return replace(protected, messages=tuple(each_call(messages, protect_decoded)))


def _render_go(template: GoTemplates, conversation: Conversation) -> tuple[str, tuple[Notice, ...]]:
    continues = conversation.continue_final
    messages = (mark_final(conversation) if continues else conversation).messages
    rendered = render_chat(
        template,
        messages,
        conversation.tools,
        grammar_in_force=conversation.under_grammar,
        reasoning_effort=conversation.reasoning_effort,
    )
    return cut_at_mark(rendered.text) if continues else rendered.text, rendered.notices


def _render_jinja(
    template: JinjaTemplate, conversation: Conversation, add_generation_prompt: bool
) -> tuple[str, tuple[Notice, ...]]:
    habits, continues = probe_capabilities(template), conversation.continue_final
    variables = {
        "documents": None,
        **template.variables,
        **_effort_variables(conversation),
        **conversation.template_variables,
        "add_generation_prompt": add_generation_prompt and not continues,
    }

    def render(adapted: Conversation) -> str:
        spelled = to_template_variables(adapted, habits.spelling)
        text = render_jinja(template.source, variables | spelled)
        return cut_at_mark(text) if continues else text

    return render_adapted(mark_final(conversation) if continues else conversation, habits, render)


def _effort_variables(conversation: Conversation) -> dict[str, Any]:
    effort, explicit = conversation.reasoning_effort, conversation.template_variables
    if not effort:
        return {}
    # Templates read one switch in preference to another, so all follow one that the request set.
    thinks = next(
        (explicit[key] for key in _THINKING_SWITCHES if key in explicit), effort != "none"
    )
    budget = {} if thinks else {"thinking_budget": 0}
    return {"reasoning_effort": effort, **dict.fromkeys(_THINKING_SWITCHES, thinks), **budget}
