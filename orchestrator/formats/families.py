"""Each family's call syntax and reasoning tags. A new family is one more entry here."""

from dataclasses import replace

from orchestrator.formats.harmony import HARMONY_CALLS
from orchestrator.formats.syntax import (
    CallSyntax,
    JsonCall,
    NamedCall,
    PythonArguments,
    QuotedArguments,
    TaggedArguments,
)
from orchestrator.formats.thinking import ThinkTags

HERMES = CallSyntax("hermes", opener="<tool_call>\n", closer="\n</tool_call>")
GENERIC = replace(HERMES, name="generic")
GRANITE = CallSyntax("granite", start="<|tool_call|>\n[\n", separator="\n,\n", end="\n]")
FUNCTION_TAG = CallSyntax(
    "functionary-3.1", NamedCall(">"), opener="<function=", closer="</function>"
)
MISTRAL_NEMO = CallSyntax(
    "mistral-nemo", JsonCall(id_last="id"), start="[TOOL_CALLS]\n[\n", separator="\n,\n", end="\n]"
)
LFM2 = CallSyntax(
    "lfm2",
    NamedCall("(", PythonArguments()),
    start="<|tool_call_start|>\n[\n",
    closer=")",
    separator="\n,\n",
    end="\n]\n<|tool_call_end|>",
)

_PARAMETERS = TaggedArguments("\n<parameter=", ">", "</parameter>", own_lines=True)
_QWEN3_CODER = CallSyntax(
    "qwen3-coder",
    NamedCall(">", replace(_PARAMETERS, padding="\n")),
    opener="<tool_call>\n<function=",
    closer="\n</function>\n</tool_call>",
)
_GLM = CallSyntax(
    "glm",
    NamedCall("", TaggedArguments("\n<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>")),
    opener="<tool_call>\n",
    closer="\n</tool_call>",
    handover="<|observation|>",
)
_DSML = NamedCall(
    '">',
    TaggedArguments(
        '\n<｜DSML｜parameter name="',
        '" string="',
        "</｜DSML｜parameter>",
        type_flags=('true">', 'false">'),
    ),
)
_DEEPSEEK_V3_1 = CallSyntax(
    "deepseek-v3.1",
    NamedCall("<｜tool▁sep｜>"),
    start="<｜tool▁calls▁begin｜>\n",
    opener="<｜tool▁call▁begin｜>\n",
    closer="<｜tool▁call▁end｜>",
    end="\n<｜tool▁calls▁end｜>",
)

CALL_SYNTAXES = (
    HERMES,
    GRANITE,
    HARMONY_CALLS,
    _QWEN3_CODER,
    CallSyntax(
        "seed",
        NamedCall(">", _PARAMETERS),
        opener="<seed:tool_call>\n<function=",
        closer="\n</function>\n</seed:tool_call>",
    ),
    _GLM,
    MISTRAL_NEMO,
    CallSyntax("mistral", NamedCall("[ARGS]"), opener="[TOOL_CALLS]"),
    CallSyntax(
        "mistral-with-ids",
        NamedCall("[CALL_ID]", id_pattern="[a-zA-Z0-9]{9}", after_id="[ARGS]"),
        opener="[TOOL_CALLS]",
    ),
    _DEEPSEEK_V3_1,
    replace(
        _DEEPSEEK_V3_1,
        name="deepseek-r1",
        opener="<｜tool▁call▁begin｜>\nfunction<｜tool▁sep｜>",
        body=NamedCall("\n```json\n"),
        closer="\n```\n<｜tool▁call▁end｜>",
    ),
    *(
        CallSyntax(
            name,
            _DSML,
            start=f"<｜DSML｜{section}>\n",
            opener='<｜DSML｜invoke name="',
            closer="\n</｜DSML｜invoke>",
            end=f"\n</｜DSML｜{section}>",
        )
        for name, section in [("deepseek-v3.2", "function_calls"), ("deepseek-v4", "tool_calls")]
    ),
    CallSyntax(
        "gemma",
        NamedCall("", QuotedArguments('<|"|>')),
        opener="<|tool_call>\ncall:",
        closer="<tool_call|>",
    ),
    CallSyntax(
        "kimi",
        NamedCall(":", id_pattern="[0-9]{1,6}", after_id="\n<|tool_call_argument_begin|>\n"),
        start="<|tool_calls_section_begin|>\n",
        opener="<|tool_call_begin|>\nfunctions.",
        closer="\n<|tool_call_end|>",
        end="\n<|tool_calls_section_end|>",
        ends_reasoning=True,
    ),
    CallSyntax(
        "cohere",
        JsonCall("tool_name", "parameters", id_first="tool_call_id"),
        start="<|START_ACTION|>\n[\n",
        separator="\n,\n",
        end="\n]\n<|END_ACTION|>",
        ends_reasoning=True,
    ),
    CallSyntax(
        "command-r",
        JsonCall("tool_name", "parameters"),
        start="Action:\n```json\n[\n",
        separator="\n,\n",
        end="\n]\n```",
    ),
    CallSyntax("firefunction", start="functools[\n", separator="\n,\n", end="\n]"),
    CallSyntax(
        "apertus",
        NamedCall('":\n'),
        start="<|tools_prefix|>\n[\n",
        opener='{\n"',
        closer="\n}",
        separator="\n,\n",
        end="\n]\n<|tools_suffix|>",
        ends_reasoning=True,
        handover="<|tools_suffix|>",
    ),
    CallSyntax("apriel", start="<tool_calls>\n[\n", separator="\n,\n", end="\n]\n</tool_calls>"),
    CallSyntax("gigachat", opener="<|function_call|>\n", parallel=False),
    CallSyntax(
        "gigachat-3.0",
        start="<|message_sep|>\nfunction call<|role_sep|>\n",
        parallel=False,
        own_message=True,
    ),
    LFM2,
    FUNCTION_TAG,
    CallSyntax("functionary-3.2", NamedCall("\n"), opener=">>>", bare=True),
    CallSyntax(
        "llama3",
        JsonCall(arguments_key="parameters"),
        start="<|python_tag|>\n",
        separator="\n;\n",
        parallel=False,
        bare=True,
    ),
)

# For templates that show tools but write no calls, each with what gives it away in the prompt.
UNWRITTEN_SYNTAXES = ((GRANITE.trigger, GRANITE), ("List of tools: ", LFM2))

# Under a Go template these are understood whatever the YAML says.
BUILT_IN_SYNTAXES = (
    *(HERMES, _QWEN3_CODER, _GLM, FUNCTION_TAG, HARMONY_CALLS),
    replace(_QWEN3_CODER, opener="<function=", closer="\n</function>"),
)
CONFIGURED = replace(HERMES, name="function")  # the YAML's `function` block has the say

THINK = ThinkTags("<think>", "</think>")
_COHERE = ThinkTags("<|START_THINKING|>", "<|END_THINKING|>")
# A Go template does not say how its model thinks, so the usual tags are all understood.
GO_THINK_TAGS = tuple(
    (tag, f"{tag[0]}/{tag[1:]}") for tag in ("<think>", "<thinking>", "<seed:think>", "[THINK]")
)

# Each with the text that gives it away in a template. The first that is found applies.
THINK_TAGS = (
    ("<|START_TEXT|>", replace(_COHERE, wrapper=("<|START_TEXT|>", "<|END_TEXT|>"))),
    ("<|START_RESPONSE|>", replace(_COHERE, wrapper=("<|START_RESPONSE|>", "<|END_RESPONSE|>"))),
    ("<seed:think>", ThinkTags("<seed:think>", "</seed:think>")),
    ("[THINK]", ThinkTags("[THINK]", "[/THINK]")),
    ("<|channel>thought", ThinkTags("<|channel>thought", "<channel|>")),
    ("<|inner_prefix|>", ThinkTags("<|inner_prefix|>", "<|inner_suffix|>")),
    (
        "[BEGIN FINAL RESPONSE]",
        ThinkTags(
            "Here are my reasoning steps:",
            "[BEGIN FINAL RESPONSE]",
            wrapper=("", "[END FINAL RESPONSE]"),
        ),
    ),
    (
        "<response></response>",
        replace(THINK, wrapper=("<response>", "</response>"), wraps_only_after_thought=True),
    ),
    (">>>all", replace(THINK, wrapper=("all\n", ""), expected=False)),
    ("<think>", THINK),
    ("</think>", THINK),
)
