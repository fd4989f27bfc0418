"""Builds a prompt from one of Ollama's Go templates, as Ollama does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from orchestrator.conversation import Conversation, Message, Tool
from orchestrator.errors import TemplateRefused
from orchestrator.formats.format import ChatFormat
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.continuation import END_OF_FINAL, cut_at_mark, mark_final
from orchestrator.prompt.format_probe import PROBE_CALL, TOOL_PROBE, probe_format
from orchestrator.prompt.go.interpreter import GoTemplateError, RenderBudget
from orchestrator.prompt.go.ollama import history
from orchestrator.prompt.go.ollama.call_syntax import with_inferred_calls
from orchestrator.prompt.go.ollama.data import message_data, tools_data
from orchestrator.prompt.go.ollama.tree import TemplateTree, read_template
from orchestrator.prompt.jinja import rewrites
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.jinja.template import THINKING_SWITCHES
from orchestrator.prompt.markers import MarkerGuard, PromptText
from orchestrator.prompt.template import Notices, TextTemplate
from orchestrator.prompt.turn_end import ANSWER, PROBE, TurnEnd, find_turn_end

USUAL_LEVEL = "medium"
_UNSET = {"Think": False, "IsThinkSet": False, "ThinkLevel": ""}
# The rewrites that keep calls and results in the prompt, each with its words for the notice.
_FOLD_CALLS = (rewrites.fold_calls, "tool calls became plain text")
_FOLD_RESULTS = (rewrites.fold_results, "tool results became user text")
_SPLIT_TEXT = (rewrites.split_text_from_calls, "text beside calls became a message of its own")


@dataclass(frozen=True)
class OllamaTemplate(TextTemplate):
    source: str
    thinks: bool | None = None  # the YAML's word, for a request that has none
    drops_old_thoughts: bool = False

    continues_final_message = False  # unless the template itself leaves it open

    @property
    def text(self) -> str:
        return self.source

    def normalize(self, conversation: Conversation) -> Conversation:
        messages = rewrites.object_arguments(tuple(rewrites.plain_arguments(conversation.messages)))
        return replace(conversation, messages=tuple(messages))

    def render(
        self, conversation: Conversation, *, add_generation_prompt: bool = True
    ) -> tuple[str, Notices]:
        """The template alone decides whether the assistant's header is written."""
        shown = _shown_by(self.source)
        given = tuple(history.with_known_names(conversation.messages))
        if self.drops_old_thoughts:
            given = tuple(history.without_old_thoughts(given))
        marked = replace(conversation, messages=given)
        marked = mark_final(marked) if conversation.continue_final else marked
        messages, changes = _fitted(marked.messages, shown)
        if conversation.closes_final:
            messages += (Message("assistant", END_OF_FINAL),)
        try:
            text = _run(_tree(self.source), messages, conversation.tools, self._think(conversation))
        except (GoTemplateError, ValueError) as error:
            _check_runs(self.source)
            raise TemplateRefused(f"{error}.") from None
        if conversation.continue_final or conversation.closes_final:
            text = cut_at_mark(text)
        adapted = f"To suit the model's chat template, {'; '.join(changes)}."
        notices = (Notice(NoticeCode.MESSAGES_ADAPTED, adapted),) if changes else ()
        return text, (*notices, *history.lost_text(given, text))

    def build_infill(self, prefix: str, suffix: str, markers: frozenset[str]) -> PromptText:
        guard = MarkerGuard(markers, [self.source, prefix, suffix])
        data = guard.protect({"Prompt": prefix, "Suffix": suffix, "Response": "", **_UNSET})
        try:
            return guard.restore(_tree(self.source).whole.render(data))
        except GoTemplateError as error:
            raise BrokenTemplate(str(error), line=error.line) from None

    def detect_format(self, markers: frozenset[str] = frozenset()) -> ChatFormat:
        try:
            tags = _tree(self.source).think_tags
        except BrokenTemplate:
            tags = None  # a request that uses the template is told what is wrong with it
        format = probe_format(self._render_probe, self.source, markers, tags)
        return with_inferred_calls(format, self._render_probe) if format.generic else format

    def probe_turn_end(self, markers: frozenset[str]) -> TurnEnd:
        return find_turn_end([self._render_probe(PROBE, (), True)], markers, self.text_before_call)

    def _render_probe(
        self, messages: tuple[Message, ...], tools: tuple[Tool, ...], add_generation_prompt: bool
    ) -> str:
        """With no rewrite, and no word on thinking, which some templates add to a user's turn."""
        try:
            return _run(read_template(self.source), messages, tools, _UNSET)
        except GoTemplateError:
            return ""

    def _think(self, conversation: Conversation) -> Mapping[str, Any]:
        """A model that can think does, unless it is told otherwise."""
        effort, variables = conversation.reasoning_effort, conversation.template_variables
        wishes = [
            *(bool(variables[key]) for key in THINKING_SWITCHES if key in variables),
            *([effort != "none"] if effort else []),
            *([] if self.thinks is None else [self.thinks]),
            *([True] if _tree(self.source).think_tags else []),
        ]
        if not wishes:
            return _UNSET
        level = USUAL_LEVEL if effort in ("", "none") else effort
        return {"Think": wishes[0], "IsThinkSet": True, "ThinkLevel": level if wishes[0] else ""}


@dataclass(frozen=True)
class UnknownRenderer(TextTemplate):
    """Stands for a format that only Ollama's own code writes. No other would give the roles."""

    name: str

    @property
    def text(self) -> str:
        return ""

    @property
    def fault(self) -> str:
        return (
            f"the renderer {self.name!r} is built into Ollama, and the model's file has no Jinja "
            "template to stand in for it, as its GGUF on Hugging Face would"
        )

    def render(
        self, conversation: Conversation, *, add_generation_prompt: bool = True
    ) -> tuple[str, Notices]:
        raise BrokenTemplate(self.fault)


@dataclass(frozen=True)
class _Shown:
    """What a template writes of an exchange with a tool."""

    calls: bool
    results: bool
    text_beside_calls: bool


def takes_suffix(source: str) -> bool:
    try:
        return "Suffix" in read_template(source).fields
    except GoTemplateError:
        return False


def _tree(source: str) -> TemplateTree:
    try:
        return read_template(source)
    except GoTemplateError as error:
        raise BrokenTemplate(str(error), line=error.line) from None


def _run(
    tree: TemplateTree, messages: Sequence[Message], tools: Sequence[Tool], think: Mapping[str, Any]
) -> str:
    if "Messages" in tree.fields:
        data = {
            "System": "\n\n".join(one.content for one in messages if one.role == "system"),
            "Messages": list(map(message_data, messages)),
            "Tools": tools_data(tools),
            "Response": "",
        }
        return tree.whole.render({**data, **think})
    budget = RenderBudget()
    *earlier, last = ({**turn, **think} for turn in history.legacy_turns(messages))
    texts = [tree.whole.render(turn, budget) for turn in earlier]
    return "".join([*texts, tree.last_turn.render(last, budget)])


def _check_runs(source: str) -> None:
    """One that fails on the simplest conversation is at fault itself."""
    try:
        _run(_tree(source), TOOL_PROBE.messages, (), _UNSET)
    except GoTemplateError as error:
        raise BrokenTemplate(str(error), line=error.line) from None


@lru_cache(maxsize=64)
def _shown_by(source: str) -> _Shown:
    tree, question = _tree(source), TOOL_PROBE.messages

    def shows(content: str, result: str, *texts: str) -> bool:
        calling = Message("assistant", content, tool_calls=(replace(PROBE_CALL, name="probed"),))
        messages = (*question, calling, Message("tool", result), *question)
        try:
            prompt = _run(tree, messages, TOOL_PROBE.tools, _UNSET)
        except GoTemplateError:
            return True  # a request with calls is told of the fault
        return all(text in prompt for text in texts)

    return _Shown(
        shows("", "", "probed"), shows("", ANSWER, ANSWER), shows(ANSWER, "", "probed", ANSWER)
    )


def _fitted(messages: Sequence[Message], shown: _Shown) -> tuple[tuple[Message, ...], list[str]]:
    """Ollama would leave out what the template has no place for."""
    changes = []
    fitted = tuple(rewrites.order_results(messages))
    for is_needed, (rewrite, change) in (
        (not shown.results, _FOLD_RESULTS),
        (not shown.calls, _FOLD_CALLS),
        (True, (history.merge_neighbours, "")),
        (not shown.text_beside_calls, _SPLIT_TEXT),
    ):
        before, fitted = fitted, tuple(rewrite(fitted)) if is_needed else fitted
        changes += [change] if change and fitted != before else []
    return fitted, changes
