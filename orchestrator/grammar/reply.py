"""The llguidance grammar of a whole reply: free reasoning, then what the request demands."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from orchestrator.conversation import OutputConstraints
from orchestrator.errors import InvalidRequest
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.harmony import CHANNEL, CONSTRAIN, END, MESSAGE, RECIPIENT, START
from orchestrator.formats.schemas import Schema
from orchestrator.formats.thinking import (
    NO_WRAPPER,
    ReasoningStage,
    ReasoningState,
    ThinkTags,
    Wrapper,
)
from orchestrator.grammar.builder import (
    ANY,
    GrammarBuilder,
    compile_error,
    gbnf_as_lark,
    literal,
    with_subgrammar,
    without,
)
from orchestrator.grammar.calls import ToolCallGrammar
from orchestrator.grammar.relaxing import relax
from orchestrator.grammar.values import json_rule
from orchestrator.notice import Notice


@dataclass(frozen=True)
class ReplyGrammar:
    text: str = ""  # none where nothing needs constraining
    notices: tuple[Notice, ...] = ()  # about the rules of schemas that it lacks


def reply_grammar(
    rules: GrammarBuilder,
    format: ChatFormat,
    prompt: str,
    constraints: OutputConstraints,
    calls: ToolCallGrammar | None,
    *,
    calls_are_content: bool,
) -> str:
    gbnf = gbnf_as_lark(constraints.gbnf) if constraints.gbnf else ""
    document = "@gbnf" if gbnf else ""
    if constraints.json_schema is not None:
        document = _json_document(rules, constraints.json_schema)
    must_call = constraints.must_call and calls is not None
    opening = format.opening(prompt)
    answer = partial(_answer, rules, calls, document, must_call)
    if isinstance(format.reasoning, ThinkTags):
        start = _after_thought(rules, format.reasoning, opening, calls, answer)
    elif calls and calls_are_content:
        start = _harmony(rules, opening, None, answer(NO_WRAPPER), must_call=False)
    else:
        start = _harmony(rules, opening, calls, document, must_call=must_call)
    grammar = with_subgrammar(rules.lark(start), "gbnf", gbnf) if gbnf else rules.lark(start)
    if cause := compile_error(grammar):
        raise InvalidRequest(f"The request's tools and format cannot be enforced together: {cause}")
    return grammar


def _json_document(rules: GrammarBuilder, schema: Schema) -> str:
    schema, unenforced, error = relax(schema)
    if error:
        raise InvalidRequest(
            f"The JSON schema cannot be enforced: {error}. Change that part of it.",
            param="response_format",
        )
    rules.unenforced += unenforced
    # A schema often asks for its reasons before its verdict.
    rule = json_rule(rules, schema, keeps_order=True)
    rules.report_unenforced("the reply")
    return rule


def _answer(
    rules: GrammarBuilder,
    calls: ToolCallGrammar | None,
    document: str,
    must_call: bool,
    wrapper: Wrapper,
) -> str:
    if calls and must_call:
        return calls.forced()
    if calls and not document:
        choices = [calls.optional()]
    else:
        choices = [document, *([calls.forced(beside_document=True)] if calls else [])]
    before, after = wrapper
    # Free text can spell a wrapper by itself, unless that is a control token.
    if any(wrapper) and (document or rules.has_token(before + after)):
        choices.append(f"{rules.layout(before)} {choices[0]} ({rules.layout(after)})?")
    return rules.either(choices)


def _after_thought(
    rules: GrammarBuilder,
    tags: ThinkTags,
    opening: ReasoningState,
    calls: ToolCallGrammar | None,
    answer: Callable[[Wrapper], str],
) -> str:
    def rest(closer: str) -> str:
        closed = rules.layout("\n") + " " + answer(tags.wrapper)
        if not (calls and calls.interrupter):
            unclosed = calls.in_open_thought(closer) if calls else []
            return rules.either([f"{rules.anything_through(closer)} {closed}", *unclosed])
        thought = rules.anything_through(closer, calls.interrupter)
        return rules.either([f"{thought} {closed}", calls.after_open_thought(closer)])

    if opening.stage is ReasoningStage.THINKING:
        return rest(opening.closer or tags.closer)
    direct = answer(NO_WRAPPER if tags.wraps_only_after_thought else tags.wrapper)
    if opening.stage is ReasoningStage.UNDECIDED and tags.expected:
        openers = [rules.layout("\n" + opener, lazy=True) for opener, _ in tags.pairs]
        rests = [rest(closer) for _, closer in tags.pairs]
        return " | ".join([*map(" ".join, zip(openers, rests, strict=True)), direct])
    return direct


def _harmony(
    rules: GrammarBuilder,
    opening: ReasoningState,
    calls: ToolCallGrammar | None,
    document: str,
    *,
    must_call: bool,
) -> str:
    fixed = rules.layout
    free = without(ANY, START, CHANNEL, END)
    content = document or rules.lexeme(free)
    if opening.stage is ReasoningStage.ANSWERING and not must_call:
        return content
    rest = f"{rules.text_through(END, without(ANY, START, CHANNEL))} {fixed(START + 'assistant')}"
    channel, message = fixed(CHANNEL), fixed(MESSAGE)
    as_json = f'(" "? ({fixed(CONSTRAIN)})? "json")?'
    endings = [] if must_call else [f'{channel} "final" {as_json} {message} {content}']
    for name, arguments in calls.arguments.items() if calls else ():
        recipient = f"{literal(RECIPIENT)} {literal(name)}"
        header = f'({recipient} {channel} "commentary" | {channel} "commentary" {recipient})'
        endings.append(f"{header} {as_json} {message} {arguments}")
    # Commentary without a recipient is content, which must not come before a document.
    asides = '"analysis"' if document or must_call else '("analysis" | "commentary")'
    messages = f"({channel} {asides} {message} {rest})* {rules.either(endings)}"
    return messages if opening.stage is ReasoningStage.UNDECIDED else f"{rest} {messages}"
