"""Drives the reply parsers and grammars as the service and the worker do."""

import json
import re
from dataclasses import dataclass, field
from functools import cache

import llguidance

from orchestrator.conversation import Conversation, Message, ToolCall
from orchestrator.formats.call_reader import CallArguments, CallOpened
from orchestrator.formats.families import CALL_SYNTAXES
from orchestrator.formats.syntax import JsonCall, QuotedArguments, TaggedArguments
from orchestrator.prompt.jinja.template import JinjaTemplate
from orchestrator.reply.reasoning import ReasoningText, start_reasoning
from orchestrator.tools.native import with_written_calls
from orchestrator.tools.parser import ToolCallParser
from tests.support.shared_data import shared

SYNTAXES = {syntax.name: syntax for syntax in CALL_SYNTAXES}
QUESTION = Message("user", "TheQuestion")

_TURN_END = re.compile(
    r"</s>|<sep>|<end_of_turn>|<seed:eos>|<turn\|>|<\|tool_response>|<｜end▁of▁sentence｜>|<\|end\|>\n"
    r"|<\|(im_end|eot_id|eom_id|call|return|\w+_OF_TURN_TOKEN|end_of_text)\|>"
    r"|<\|message_sep\|>(?!\s*function call)"
)


@dataclass
class Parsed:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # [name, arguments as text]
    notices: list = field(default_factory=list)
    unfinished: bool = False
    unclosed: bool = False

    @property
    def loaded_calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.calls]


def parse(format, chunks, tools=(), prompt="", *, turn_ended=False):
    splitter, parser, parsed = (
        start_reasoning(format, prompt, tools=tools),
        ToolCallParser(format, tools),
        Parsed(),
    )
    split = [part for chunk in chunks for part in splitter.feed(chunk)]
    split += splitter.finish(turn_ended=turn_ended)
    parser.turn_ended = turn_ended
    parsed.reasoning = "".join(part.text for part in split if isinstance(part, ReasoningText))
    parts = [part for text in split if isinstance(text, str) for part in parser.feed(text)]
    for part in parts + parser.finish():
        match part:
            case CallOpened(name):
                parsed.calls.append([name, ""])
            case CallArguments(text):
                parsed.calls[-1][1] += text
            case _:
                parsed.content += part
    assert parser.num_calls == len(parsed.calls)
    parsed.notices = [notice.code for notice in (*splitter.notices, *parser.notices)]
    parsed.unfinished, parsed.unclosed = parser.unfinished, splitter.unclosed
    return parsed


def parse_at_every_cut(format, text, tools=(), prompt="", **ending):
    whole = parse(format, [text], tools, prompt, **ending)
    assert parse(format, text, tools, prompt, **ending) == whole
    for cut in range(1, len(text)):
        assert parse(format, [text[:cut], text[cut:]], tools, prompt, **ending) == whole, cut
    return whole


def template_names():
    return sorted(path.stem for path in shared("chat-templates").glob("*.jinja"))


@cache
def load(name):
    """A shared template, and its format."""
    source = shared(f"chat-templates/{name}.jinja").read_text()
    template = JinjaTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"})
    return template, template.detect_format()


def written_turn(name, tools, calls=(), **message):
    """What the prompt has for an assistant's turn, from its header up to its end token."""
    template, format = load(name)
    tool_calls = tuple(
        ToolCall(f"call0000{number}", tool, json.dumps(arguments, ensure_ascii=False))
        for number, (tool, arguments) in enumerate(calls)
    )
    messages = (QUESTION, Message("assistant", tool_calls=tool_calls, **message))
    conversation = with_written_calls(Conversation(messages, tuple(tools)), format)
    rendered = template.render_unguarded(conversation, add_generation_prompt=False)
    turn = rendered.partition(QUESTION.content)[2].partition(format.turn_header)[2]
    return _TURN_END.split(turn)[0]


def style_of(name):
    return getattr(SYNTAXES[name].body, "arguments", None)


def tagged_member(tags, key, value, *, closed=True):
    flag = tags.type_flags[not isinstance(value, str)] if tags.type_flags else ""
    text = value if isinstance(value, str) else json.dumps(value)
    end = tags.padding + tags.after_value if closed else ""
    return f"{tags.before_key}{key}{tags.after_key}{flag}{tags.padding}{text}{end}"


def _quoted(value, quote):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{_quoted(v, quote)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_quoted(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else json.dumps(value)


def written_arguments(name, values):
    style = style_of(name)
    if isinstance(style, TaggedArguments):
        return "".join(tagged_member(style, key, value) for key, value in values.items())
    if isinstance(style, QuotedArguments):
        return _quoted(values, style.quote)
    if name == "lfm2":
        return ", ".join(f"{key}={value!r}" for key, value in values.items())
    return json.dumps(values)


def call_text(name, *arguments):
    """One call of `weather` for each text of arguments."""
    syntax = SYNTAXES[name]
    body = syntax.body
    if isinstance(body, JsonCall):
        head, tail = f'{{"{body.name_key}": "weather", "{body.arguments_key}": ', "}"
    else:
        call_id = "123456789"[: 1 if name == "kimi" else 9] if body.id_pattern else ""
        head, tail = f"weather{body.after_name}{call_id}{body.after_id}", ""
    calls = (f"{syntax.opener}{head}{text}{tail}{syntax.closer}" for text in arguments)
    return syntax.start + syntax.separator.join(calls) + syntax.end


class Vocabulary:
    """One token for each byte, one that ends the reply, and the given control tokens."""

    bos_token_id = None
    eos_token_id = 256

    def __init__(self, controls=()):
        self.control_tokens = {text: token for token, text in enumerate(controls, 257)}
        self.tokens = [*(bytes([n]) for n in range(256)), b"<end>", *map(str.encode, controls)]
        self.special_token_ids = list(range(256, len(self.tokens)))
        self.tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self))

    def __call__(self, text):
        return list(text)

    def matcher(self, grammar):
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        return matcher

    def accepts(self, grammar, text):
        matcher = self.matcher(grammar)
        controls = "|".join(map(re.escape, self.control_tokens)) or "(?!)"
        for part in re.split(f"({controls})", text):
            is_control = part in self.control_tokens
            for token in [self.control_tokens[part]] if is_control else part.encode():
                if not matcher.compute_logit_bias()[token]:
                    return False
                matcher.consume_token(token)
        return matcher.is_accepting()


def vocabularies(format):
    """One in which no marker is a control token, and one in which all are."""
    tags = r'｜DSML｜|<\|"\|>|<[\w/|｜▁:]+>|\[/?[A-Z_]+\]'
    markers = " ".join(format.markers).replace("<｜DSML", "｜DSML").replace("</｜DSML", "｜DSML")
    return _vocabulary(()), _vocabulary(tuple(sorted(set(re.findall(tags, markers)))))


_vocabulary = cache(Vocabulary)
