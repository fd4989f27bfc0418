"""A Jinja chat template, as a GGUF or a Hugging Face tokenizer carries it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.conversation import Conversation
from orchestrator.prompt.continuation import cut_at_mark, mark_final
from orchestrator.prompt.jinja.adapt import render_adapted
from orchestrator.prompt.jinja.capabilities import probe_capabilities
from orchestrator.prompt.jinja.environment import render_jinja
from orchestrator.prompt.jinja.message_format import to_template_variables
from orchestrator.prompt.jinja.rewrites import plain_arguments
from orchestrator.prompt.template import Notices, TextTemplate

THINKING_SWITCHES = ("enable_thinking", "thinking")


@dataclass(frozen=True)
class JinjaTemplate(TextTemplate):
    source: str
    variables: Mapping[str, Any] = field(default_factory=dict)  # bos_token and the YAML's

    @property
    def text(self) -> str:
        return self.source

    def normalize(self, conversation: Conversation) -> Conversation:
        return replace(conversation, messages=tuple(plain_arguments(conversation.messages)))

    def text_before_call(self) -> str:
        return probe_capabilities(self).before_call

    def render(
        self, conversation: Conversation, *, add_generation_prompt: bool = True
    ) -> tuple[str, Notices]:
        capabilities, continues = probe_capabilities(self), conversation.continue_final
        variables = {
            "documents": None,
            **self.variables,
            **_effort_variables(conversation),
            **conversation.template_variables,
            "add_generation_prompt": add_generation_prompt and not continues,
        }

        def render_as_is(adapted: Conversation) -> str:
            messages = to_template_variables(adapted, capabilities.message_format)
            text = render_jinja(self.source, variables | messages)
            return cut_at_mark(text) if continues else text

        marked = mark_final(conversation) if continues else conversation
        return render_adapted(marked, capabilities, render_as_is)


def _effort_variables(conversation: Conversation) -> dict[str, Any]:
    effort, explicit = conversation.reasoning_effort, conversation.template_variables
    if not effort:
        return {}
    # Templates read one switch in preference to another, so all follow one that the request set.
    thinks = next((explicit[key] for key in THINKING_SWITCHES if key in explicit), effort != "none")
    budget = {} if thinks else {"thinking_budget": 0}
    return {"reasoning_effort": effort, **dict.fromkeys(THINKING_SWITCHES, thinks), **budget}
