"""Shows that building a prompt and reading a reply take linear time: `python -m bench.scaling`.

It needs no model. Each figure is the median of several runs, in this process.
"""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.events import CallText
from orchestrator.formats.format import ChatFormat
from orchestrator.prompt.go.localai import GoTemplates
from orchestrator.prompt.jinja.template import JinjaTemplate
from orchestrator.prompt.template import ChatTemplate
from orchestrator.reply.processor import OutputProcessor, OutputRules
from orchestrator.tools.generic import calling_for

RUNS = 7
TOKEN_BYTES = 3
MARKERS = frozenset({"<|im_start|>", "<|im_end|>"})
TOOL = Tool("save", "Saves a text.", {"type": "object", "properties": {"text": {"type": "string"}}})

_JINJA = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{% set f = call.function %}CALL{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_JSON_CALL = (
    '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n</tool_call>'
)
_XML_CALL = (
    "<tool_call>\n<function={{ f.name }}>\n{% for key, value in f.arguments.items() %}"
    "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
)
JSON_TEMPLATE = JinjaTemplate(_JINJA.replace("CALL", _JSON_CALL))
XML_TEMPLATE = JinjaTemplate(_JINJA.replace("CALL", _XML_CALL))
GO_TEMPLATE = GoTemplates(
    chat="{{.Input}}\n<|im_start|>assistant\n",
    chat_message="<|im_start|>{{.RoleName}}\n{{.Content}}{{toJson .FunctionCall}}<|im_end|>",
)


def prompt_job(template: ChatTemplate, num_messages: int) -> Callable[[], object]:
    messages: list[Message] = []
    for turn in range(num_messages // 4):
        call = ToolCall(f"call_{turn}", TOOL.name, json.dumps({"text": f"note {turn}"}))
        messages += [
            Message("assistant", f"That was step {turn}. " * 10),
            Message("user", f"Now <|im_end|> do step {turn + 1}. " * 10),
            Message("assistant", tool_calls=(call,)),
            Message("tool", f"Saved note {turn}.", tool_call_id=call.id),
        ]
    return partial(template.build_prompt, Conversation(tuple(messages), (TOOL,)), MARKERS)


def reply_job(template: JinjaTemplate, kilobytes: int) -> Callable[[], object]:
    text = ('if a < b: print("</p>")\n' * 42 * kilobytes)[: 1000 * kilobytes].strip()
    call = Message("assistant", tool_calls=(ToolCall("1", TOOL.name, json.dumps({"text": text})),))
    conversation = Conversation((Message("user", "Go."), call), (TOOL,))
    written = template.build_prompt(conversation, MARKERS)[0].text
    reply = written[written.index("<tool_call>") : written.rindex("<|im_end|>")].encode()
    return partial(_read, template.detect_format(), reply, {"text": text})


def _read(format: ChatFormat, raw: bytes, expected: object) -> None:
    reply = OutputProcessor(
        0,
        OutputRules(
            format=format, tool_calling=calling_for(format, (TOOL,)), model_stops=tuple(MARKERS)
        ),
    )
    pieces = (raw[start : start + TOKEN_BYTES] for start in range(0, len(raw), TOKEN_BYTES))
    events = [event for piece in pieces for event in reply.feed(0, piece)] + reply.finish()
    arguments = "".join(event.text for event in events if isinstance(event, CallText))
    if json.loads(arguments) != expected:
        raise SystemExit("The call did not come back as it was written.")


def milliseconds(job: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        job()
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(RUNS))


def main() -> None:
    rows = {
        "Prompt, Jinja: 100 and 1,000 messages": (partial(prompt_job, JSON_TEMPLATE), 100),
        "Prompt, Go: 100 and 1,000 messages": (partial(prompt_job, GO_TEMPLATE), 100),
        "Reply, JSON call: 10 and 100 kB": (partial(reply_job, JSON_TEMPLATE), 10),
        "Reply, XML call: 10 and 100 kB": (partial(reply_job, XML_TEMPLATE), 10),
    }
    print("| Job | Small | Ten times as large | Ratio |\n| --- | --- | --- | --- |")
    for name, (make_job, size) in rows.items():
        small, large = milliseconds(make_job(size)), milliseconds(make_job(10 * size))
        print(f"| {name} | {small:.1f} ms | {large:.1f} ms | {large / small:.1f} |")


if __name__ == "__main__":
    main()
