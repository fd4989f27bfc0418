"""Finds the fewest rewrites with which a template takes a conversation and loses none of it.

The conversation itself is the probe: what a template drops often depends on what comes later.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from orchestrator.conversation import Conversation, Message, Tool
from orchestrator.errors import TemplateRefused
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.jinja import rewrites, tool_schemas
from orchestrator.prompt.jinja.capabilities import TemplateCapabilities
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.jinja.tracing import ContentTrace

Render = Callable[[Conversation], str]


@dataclass(frozen=True)
class _Rewrite:
    harm: int  # the least harmful are tried first
    change: str  # for the notice; empty if the model is told the same
    messages: Callable[[rewrites.Messages], Iterable[Message]] = tuple
    tool: Callable[[Tool], Tool] = lambda tool: tool

    def apply(self, conversation: Conversation) -> Conversation:
        messages = tuple(self.messages(conversation.messages))
        tools = tuple(map(self.tool, conversation.tools))
        return replace(conversation, messages=messages, tools=tools)


_FOLD_LATER = _Rewrite(7, "later system text became the user's", rewrites.fold_later_system)
_FOLD_SYSTEM = _Rewrite(11, "system text went into a user turn", rewrites.fold_opening_system)
_FOLD_RESULTS = _Rewrite(15, "tool results became user text", rewrites.fold_results)
_OPEN = _Rewrite(8, "a user turn was put first", rewrites.open_with_user)

# In the order in which they apply: the later ones tidy up after the earlier.
_REWRITES = (
    _Rewrite(0, "", tool=tool_schemas.complete_schema),
    _Rewrite(13, "tool schemas moved into their descriptions", tool=tool_schemas.flatten_schema),
    _Rewrite(4, "empty messages were left out", rewrites.drop_empty),
    _Rewrite(5, "reasoning beside a call's text was left out", rewrites.drop_reasoning_beside_text),
    _Rewrite(10, "tool results that answer no call became user text", rewrites.fold_stray_results),
    _Rewrite(2, "parallel calls were put one after another", rewrites.split_parallel_calls),
    _FOLD_RESULTS,
    _Rewrite(14, "tool calls became plain text", rewrites.fold_calls),
    _Rewrite(6, "text beside calls became a message of its own", rewrites.split_text_from_calls),
    _Rewrite(1, "system messages were merged", rewrites.merge_opening_system),
    _FOLD_LATER,
    _FOLD_SYSTEM,
    _OPEN,
    _Rewrite(3, "messages of one role in a row were joined", rewrites.join_neighbours),
    _Rewrite(9, "turns were added so that roles alternate", rewrites.fill_missing_turns),
)


@dataclass(frozen=True)
class _Attempt:
    conversation: Conversation
    changes: tuple[str, ...]
    trace: ContentTrace
    outcome: str | TemplateRefused | BrokenTemplate  # the traced prompt, or why there is none


def render_adapted(
    conversation: Conversation, capabilities: TemplateCapabilities, render: Render
) -> tuple[str, tuple[Notice, ...]]:
    conversation, changes = _standardise(conversation, capabilities)
    attempt = _search(conversation, _unseen_needs(conversation, capabilities), render)
    if not isinstance(attempt.outcome, str):
        raise attempt.outcome
    text = attempt.trace.choose(render(attempt.conversation), attempt.outcome)
    if changes := changes + attempt.changes:
        message = f"To suit the model's chat template, {'; '.join(changes)}."
        return text, (Notice(NoticeCode.MESSAGES_ADAPTED, message),)
    return text, ()


def _standardise(
    conversation: Conversation, capabilities: TemplateCapabilities
) -> tuple[Conversation, tuple[str, ...]]:
    messages, changes = conversation.messages, []
    renamed = tuple(rewrites.standard_roles(messages, capabilities.knows_role))
    # "developer" and "function" are only other names for "system" and "tool".
    if any(new.content != old.content for new, old in zip(renamed, messages, strict=True)):
        changes.append("messages of unknown roles became the user's")
    messages = tuple(rewrites.match_results(renamed))
    if capabilities.pairs_results_by_order:
        messages = tuple(rewrites.order_results(messages))
    if not capabilities.message_format.arguments_as_text:
        wrapped = tuple(rewrites.object_arguments(messages))
        if wrapped != messages:
            changes.append("call arguments that are no JSON object were wrapped in one")
        messages = wrapped
    return replace(conversation, messages=messages), tuple(changes)


def _unseen_needs(
    conversation: Conversation, capabilities: TemplateCapabilities
) -> frozenset[_Rewrite]:
    """Text that arrives under the wrong role passes the trace, so these are not searched for."""
    needs = set()
    if "system" in capabilities.roles_taken_for_assistant:
        needs |= {_FOLD_SYSTEM, _FOLD_LATER}
    if "tool" in capabilities.roles_taken_for_assistant and not capabilities.knows_role("tool"):
        needs.add(_FOLD_RESULTS)
    if conversation.tools and capabilities.tools_need_opening_user:
        needs.add(_OPEN)
    return frozenset(needs)


def _search(conversation: Conversation, needs: frozenset[_Rewrite], render: Render) -> _Attempt:
    """Adds rewrites until the template is content, then takes back those it can do without."""
    attempts: list[_Attempt] = []

    def attempt(chosen: Iterable[_Rewrite]) -> _Attempt:
        rewritten, changes = _rewrite(conversation, needs.union(chosen))
        for earlier in attempts:
            if earlier.conversation == rewritten:
                return replace(earlier, changes=changes)
        trace = ContentTrace(rewritten)
        attempts.append(_Attempt(rewritten, changes, trace, _render_traced(trace, render)))
        return attempts[-1]

    chosen: list[_Rewrite] = []
    best = attempt(chosen)
    for rewrite in sorted(_REWRITES, key=lambda rewrite: rewrite.harm):
        if isinstance(best.outcome, str):
            break
        chosen.append(rewrite)
        best = attempt(chosen)
    if isinstance(best.outcome, str):
        for rewrite in reversed(chosen[:-1]):
            fewer = [other for other in chosen if other is not rewrite]
            if isinstance((simpler := attempt(fewer)).outcome, str):
                chosen, best = fewer, simpler
    return best


def _rewrite(
    conversation: Conversation, chosen: frozenset[_Rewrite]
) -> tuple[Conversation, tuple[str, ...]]:
    changes = []
    for rewrite in filter(chosen.__contains__, _REWRITES):
        before, conversation = conversation, rewrite.apply(conversation)
        if rewrite.change and conversation != before:
            changes.append(rewrite.change)
    return conversation, tuple(changes)


def _render_traced(trace: ContentTrace, render: Render) -> str | TemplateRefused | BrokenTemplate:
    try:
        traced = render(trace.conversation)
        trace.check(traced)
    except (TemplateRefused, BrokenTemplate) as error:  # a schema can send a macro into a loop
        return error
    return traced
