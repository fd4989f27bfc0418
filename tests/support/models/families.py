"""Each model family as its GGUF has it, and what its models write.

Token types follow llama.cpp's converter: a token is a control token if the tokenizer calls it
special or it is spelled <|...|>, and any other added token is user-defined.
"""

from dataclasses import dataclass, field, replace

import regex

from tests.support.models.puppet import bare_byte_vocab
from tests.support.shared_data import chat_template

THOUGHT, ANSWER = "Look it up.", "It is sunny."
WEATHER, CLOCK = ("weather", {"city": "Oslo", "days": 3}), ("clock", {})

# How Llama 3's tokenizer cuts a text into words. It takes a word that is a token as it is.
_WORD = regex.compile(
    r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_ARGUMENTS = '{"city": "Oslo", "days": 3}'
_OBJECTS = (
    f'{{"name": "weather", "arguments": {_ARGUMENTS}}}',
    '{"name": "clock", "arguments": {}}',
)
_ARRAY = f"[{', '.join(_OBJECTS)}]"


@dataclass(frozen=True)
class Tokens:
    eos: str
    control: tuple[str, ...]
    user_defined: tuple[str, ...] = ()
    ids: dict = field(default_factory=dict)  # more `..._token_id` keys

    def vocab(self):
        vocab = bare_byte_vocab().with_control(self.eos, *self.control)
        vocab = vocab.with_user_defined(*self.user_defined).with_keys(pre="llama-bpe")
        return vocab.with_keys(**{"bos_token_id": self.eos, "eos_token_id": self.eos} | self.ids)

    def split(self, text):
        """As the tokenizer would, since a grammar forces fixed text in the tokenizer's pieces."""
        special = sorted([self.eos, *self.control, *self.user_defined], key=len, reverse=True)
        parts = regex.split(f"({'|'.join(map(regex.escape, special))})", text)
        pieces = ([part] if part in special else _WORD.findall(part) for part in parts)
        return [piece for some in pieces for piece in some]


@dataclass(frozen=True)
class Family:
    template: str
    syntax: str
    tokens: Tokens
    calling: str  # up to the token that ends the reply
    answering: str
    thinking: str = ""  # goes before both
    calls: tuple = (WEATHER, CLOCK)
    variables: dict = field(default_factory=dict)
    preamble: str = ""  # of the template, where the published one shows no tools

    @property
    def source(self):
        return self.preamble + chat_template(self.template)


def _words(text):
    return tuple(text.split())


_THINK = ("<think>", "</think>")
_THINKING, _OPENED = f"<think>\n{THOUGHT}\n</think>\n\n", f"{THOUGHT}\n</think>\n\n"

_QWEN = Tokens(
    "<|im_end|>",
    _words("<|endoftext|> <|im_start|> <|fim_pad|> <|repo_name|> <|file_sep|>"),
    (*_THINK, *_words("<tool_call> </tool_call> <tool_response> </tool_response>")),
    {"bos_token_id": "<|endoftext|>"},
)
_HERMES = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in _OBJECTS)
_QWEN_XML = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n3\n"
    "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=clock>\n</function>\n"
    "</tool_call><|im_end|>"
)
_IM_ANSWER = f"{ANSWER}<|im_end|>"

_LLAMA3 = Tokens(
    "<|eot_id|>",
    _words(
        "<|begin_of_text|> <|end_of_text|> <|start_header_id|> <|end_header_id|> <|eom_id|> "
        "<|python_tag|>"
    ),
    ids={"bos_token_id": "<|begin_of_text|>"},
)
_LLAMA3_ANSWER = f"{ANSWER}<|eot_id|>"

_MISTRAL = Tokens(
    "</s>",
    _words(
        "<s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
        "[TOOL_CALLS] [ARGS] [CALL_ID] [TOOL_CONTENT] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] "
        "[/THINK]"
    ),
    ids={"bos_token_id": "<s>"},
)

_DEEPSEEK_END = "<｜end▁of▁sentence｜>"
_DEEPSEEK = Tokens(
    _DEEPSEEK_END,
    _words(
        "<｜begin▁of▁sentence｜> <｜User｜> <｜Assistant｜> "
        "<｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> "
        "<｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜> <｜tool▁output▁begin｜> "
        "<｜tool▁output▁end｜>"
    ),
    (*_THINK, "｜DSML｜"),
    {"bos_token_id": "<｜begin▁of▁sentence｜>"},
)


def _deepseek(template, syntax, calling, thinking=f"{THOUGHT}</think>", **more):
    answering, variables = ANSWER + _DEEPSEEK_END, {"thinking": bool(thinking)}
    calling += _DEEPSEEK_END
    return Family(
        template, syntax, _DEEPSEEK, calling, answering, thinking, variables=variables, **more
    )


def _dsml(section):
    return (
        f'\n\n<｜DSML｜{section}>\n<｜DSML｜invoke name="weather">\n'
        '<｜DSML｜parameter name="city" string="true">Oslo</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="days" string="false">3</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
        f'<｜DSML｜invoke name="clock">\n</｜DSML｜invoke>\n</｜DSML｜{section}>'
    )


_GLM = Family(
    "GLM-4.7-Flash",
    "glm",
    Tokens(
        "<|endoftext|>",
        _words("[gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|>"),
        (
            *_THINK,
            *_words("<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>"),
        ),
        {"bos_token_id": "[gMASK]", "eot_token_id": "<|user|>", "eom_token_id": "<|observation|>"},
    ),
    "<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value><arg_key>days</arg_key>"
    "<arg_value>3</arg_value></tool_call><tool_call>clock</tool_call><|observation|>",
    f"{ANSWER}<|user|>",
    f"{THOUGHT}</think>",
)

_KIMI = Family(
    "Kimi-K2-Instruct",
    "kimi",
    Tokens(
        "<|im_end|>",
        _words(
            "[BOS] [EOS] [EOT] [PAD] <|im_user|> <|im_assistant|> <|im_system|> <|im_middle|> "
            "<|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> "
            "<|tool_call_argument_begin|> <|tool_call_end|>"
        ),
        _THINK,
        {"bos_token_id": "[BOS]"},
    ),
    "<|tool_calls_section_begin|>"
    f"<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{_ARGUMENTS}"
    "<|tool_call_end|><|tool_call_begin|>functions.clock:1<|tool_call_argument_begin|>{}"
    "<|tool_call_end|><|tool_calls_section_end|><|im_end|>",
    _IM_ANSWER,
)

_LFM2 = Family(
    "LFM2-8B-A1B",
    "lfm2",
    Tokens(
        "<|im_end|>",
        _words(
            "<|startoftext|> <|endoftext|> <|im_start|> <|tool_list_start|> <|tool_list_end|> "
            "<|tool_call_start|> <|tool_call_end|> <|tool_response_start|> <|tool_response_end|>"
        ),
        _THINK,
        {"bos_token_id": "<|startoftext|>"},
    ),
    '<|tool_call_start|>[weather(city="Oslo", days=3), clock()]<|tool_call_end|><|im_end|>',
    _IM_ANSWER,
)

_GIGACHAT = Tokens(
    "</s>",
    ("<s>", "<|role_sep|>\n", "<|message_sep|>\n\n", "<|function_call|>"),
    ids={"bos_token_id": "<s>"},
)

_COHERE_END = "<|END_OF_TURN_TOKEN|>"
_COHERE_TOKENS = Tokens(
    _COHERE_END,
    _words(
        "<BOS_TOKEN> <|START_OF_TURN_TOKEN|> <|USER_TOKEN|> <|CHATBOT_TOKEN|> <|SYSTEM_TOKEN|> "
        "<|START_THINKING|> <|END_THINKING|> <|START_RESPONSE|> <|END_RESPONSE|> <|START_TEXT|> "
        "<|END_TEXT|> <|START_ACTION|> <|END_ACTION|> <|START_TOOL_RESULT|> <|END_TOOL_RESULT|>"
    ),
    ids={"bos_token_id": "<BOS_TOKEN>"},
)
_COHERE_ACTION = (
    '<|START_ACTION|>[\n    {"tool_call_id": "0", "tool_name": "weather", "parameters": '
    f'{_ARGUMENTS}}},\n    {{"tool_call_id": "1", "tool_name": "clock", "parameters": {{}}}}\n]'
    f"<|END_ACTION|>{_COHERE_END}"
)

FAMILIES = {
    "gpt-oss": Family(
        "openai-gpt-oss-120b",
        "harmony",
        Tokens(
            "<|return|>",
            _words(
                "<|startoftext|> <|constrain|> <|channel|> <|start|> <|end|> <|message|> <|call|>"
            ),
            # The file names no EOT, so llama.cpp picks <|end|> or <|endoftext|> in hash order.
            # The latter is left out here, which makes the harmful choice certain.
            ids={"bos_token_id": "<|startoftext|>"},
        ),
        "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
        f"{_ARGUMENTS}<|call|>",
        f"<|channel|>final<|message|>{ANSWER}<|return|>",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant",
        calls=(WEATHER,),
    ),
    "qwen3": Family(
        "Qwen-Qwen3-0.6B", "hermes", _QWEN, _HERMES + "<|im_end|>", _IM_ANSWER, _THINKING
    ),
    "qwen3-coder": Family("Qwen3-Coder", "qwen3-coder", _QWEN, _QWEN_XML, _IM_ANSWER),
    "qwen3.5": Family("Qwen3.5-4B", "qwen3-coder", _QWEN, _QWEN_XML, _IM_ANSWER, _OPENED),
    "phi-3": Family(
        "microsoft-Phi-3.5-mini-instruct",
        "generic",
        Tokens("<|endoftext|>", _words("<s> <|system|> <|user|> <|assistant|> <|end|>")),
        _HERMES + "<|end|>",
        f"{ANSWER}<|end|>",
    ),
    "granite": Family(
        "ibm-granite-granite-3.3-2B-Instruct",
        "granite",
        Tokens("<|end_of_text|>", _words("<|start_of_role|> <|end_of_role|> <|tool_call|>")),
        f"<|tool_call|>{_ARRAY}<|end_of_text|>",
        f"<response>{ANSWER}</response><|end_of_text|>",
        f"<think>{THOUGHT}</think>",
        variables={"thinking": True},
    ),
    "seed": Family(
        "ByteDance-Seed-OSS",
        "seed",
        Tokens(
            "<seed:eos>",
            ("<seed:bos>", "<seed:pad>"),
            _words("<seed:think> </seed:think> <seed:tool_call> </seed:tool_call>"),
            {"bos_token_id": "<seed:bos>"},
        ),
        "<seed:tool_call>\n<function=weather>\n<parameter=city>Oslo</parameter>\n"
        "<parameter=days>3</parameter>\n</function>\n</seed:tool_call>\n"
        "<seed:tool_call>\n<function=clock>\n</function>\n</seed:tool_call><seed:eos>",
        f"{ANSWER}<seed:eos>",
        f"<seed:think>{THOUGHT}</seed:think>",
    ),
    "glm": _GLM,
    "glm-with-no-eom": replace(_GLM, tokens=replace(_GLM.tokens, ids={"eot_token_id": "<|user|>"})),
    "mistral-nemo": Family(
        "mistralai-Mistral-Nemo-Instruct-2407",
        "mistral-nemo",
        _MISTRAL,
        f"[TOOL_CALLS]{_ARRAY}</s>",
        f"{ANSWER}</s>",
    ),
    "mistral-small": Family(
        "Mistral-Small-3.2-24B-Instruct-2506",
        "mistral-with-ids",
        _MISTRAL,
        f"[TOOL_CALLS]weather[CALL_ID]a1B2c3D4e[ARGS]{_ARGUMENTS}"
        "[TOOL_CALLS]clock[CALL_ID]f5G6h7I8j[ARGS]{}</s>",
        f"{ANSWER}</s>",
    ),
    "ministral": Family(
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "mistral",
        _MISTRAL,
        f"[TOOL_CALLS]weather[ARGS]{_ARGUMENTS}[TOOL_CALLS]clock[ARGS]{{}}</s>",
        f"{ANSWER}</s>",
        f"[THINK]{THOUGHT}[/THINK]",
    ),
    "deepseek-r1": _deepseek(
        "llama-cpp-deepseek-r1",
        "deepseek-r1",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n"
        f"```json\n{_ARGUMENTS}\n```<｜tool▁call▁end｜>\n"
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>clock\n"
        "```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek-v3.1": _deepseek(
        "deepseek-ai-DeepSeek-V3.1",
        "deepseek-v3.1",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{_ARGUMENTS}"
        "<｜tool▁call▁end｜><｜tool▁call▁begin｜>clock<｜tool▁sep｜>{}"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        thinking="",  # it uses tools only with thinking off
        preamble="{{ tools | tojson }}",
    ),
    "deepseek-v3.2": _deepseek(
        "deepseek-ai-DeepSeek-V3.2", "deepseek-v3.2", _dsml("function_calls")
    ),
    "deepseek-v4": _deepseek("deepseek-ai-DeepSeek-V4", "deepseek-v4", _dsml("tool_calls")),
    "gemma-4": Family(
        "google-gemma-4-31B-it",
        "gemma",
        Tokens(
            "<eos>",
            _words("<bos> <|turn> <turn|> <|tool> <tool|> <|think|>"),
            _words(
                "<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> "
                '<tool_response|> <|"|>'
            ),
            {"bos_token_id": "<bos>"},
        ),
        '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:3}<tool_call|>'
        "<|tool_call>call:clock{}<tool_call|><|tool_response>",
        f"{ANSWER}<turn|>",
        f"<|channel>thought\n{THOUGHT}\n<channel|>",
        variables={"enable_thinking": True},
    ),
    "kimi-k2": replace(_KIMI, template="moonshotai-Kimi-K2"),
    "kimi-k2-instruct": _KIMI,
    "kimi-k2-thinking": replace(_KIMI, template="Kimi-K2-Thinking", thinking=_THINKING),
    "lfm2": _LFM2,
    "lfm2.5": replace(_LFM2, template="LFM2.5-Instruct", thinking=_THINKING),
    "gigachat-3": Family(
        "GigaChat3-10B-A1.8B",
        "gigachat-3.0",
        _GIGACHAT,
        f"<|message_sep|>\n\nfunction call<|role_sep|>\n{_OBJECTS[0]}<|message_sep|>\n\n",
        f"{ANSWER}<|message_sep|>\n\n",
        calls=(WEATHER,),
    ),
    "gigachat-3.1": Family(
        "GigaChat3.1-10B-A1.8B",
        "gigachat",
        _GIGACHAT,
        f"<|function_call|>{_OBJECTS[0]}<|message_sep|>\n\n",
        f"{ANSWER}</s>",
        calls=(WEATHER,),
    ),
    "command-r7b": Family(
        "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
        "cohere",
        _COHERE_TOKENS,
        _COHERE_ACTION,
        f"<|START_RESPONSE|>{ANSWER}<|END_RESPONSE|>{_COHERE_END}",
        f"<|START_THINKING|>{THOUGHT}<|END_THINKING|>",
        variables={"enable_thinking": True},
    ),
    "cohere2-moe": Family(
        "Cohere2MoE",
        "cohere",
        _COHERE_TOKENS,
        _COHERE_ACTION,
        f"<|START_TEXT|>{ANSWER}<|END_TEXT|>{_COHERE_END}",
        f"{THOUGHT}<|END_THINKING|>",
    ),
    "command-r-plus": Family(
        "CohereForAI-c4ai-command-r-plus-tool_use",
        "command-r",
        replace(_COHERE_TOKENS, control=_COHERE_TOKENS.control[:5]),
        f'Action: ```json\n[\n    {{"tool_name": "weather", "parameters": {_ARGUMENTS}}},\n'
        f'    {{"tool_name": "clock", "parameters": {{}}}}\n]\n```{_COHERE_END}',
        ANSWER + _COHERE_END,
    ),
    "apertus": Family(
        "Apertus-8B-Instruct",
        "apertus",
        Tokens(
            "<|assistant_end|>",
            _words(
                "<s> </s> <|system_start|> <|system_end|> <|developer_start|> <|developer_end|> "
                "<|user_start|> <|user_end|> <|assistant_start|> <|inner_prefix|> "
                "<|inner_suffix|> <|tools_prefix|> <|tools_suffix|>"
            ),
            ids={"bos_token_id": "<s>"},
        ),
        # As its template has it, a call stands inside the reasoning.
        f'<|tools_prefix|>[{{"weather": {_ARGUMENTS}}}, {{"clock": {{}}}}]<|tools_suffix|>',
        f"<|inner_suffix|>{ANSWER}<|assistant_end|>",
        f"<|inner_prefix|>{THOUGHT}",
        variables={"enable_thinking": True},
    ),
    "apriel-1.5": Family(
        "unsloth-Apriel-1.5",
        "apriel",
        Tokens("</s>", ("<s>",), ids={"bos_token_id": "<s>"}),
        f"<tool_calls>{_ARRAY}</tool_calls>\n[END FINAL RESPONSE]\n<|end|>",
        f"{ANSWER}\n[END FINAL RESPONSE]\n<|end|>",
        f"Here are my reasoning steps:\n{THOUGHT}\n[BEGIN FINAL RESPONSE]\n",
    ),
    "apriel-1.6": Family(
        "Apriel-1.6-15b-Thinker-fixed",
        "apriel",
        Tokens(
            "</s>",
            _words("<s> <|begin_system|> <|begin_user|> <|begin_assistant|> <|end|>"),
            ("[BEGIN FINAL RESPONSE]", "<tool_calls>", "</tool_calls>"),
            {"bos_token_id": "<s>"},
        ),
        f"<tool_calls>{_ARRAY}</tool_calls>\n<|end|>",
        f"{ANSWER}<|end|>",
        f"{THOUGHT}\n[BEGIN FINAL RESPONSE]\n",
    ),
    "llama-3.1": Family(
        "meta-llama-Llama-3.1-8B-Instruct",
        "llama3",
        _LLAMA3,
        f'<|python_tag|>{{"name": "weather", "parameters": {_ARGUMENTS}}}<|eom_id|>',
        _LLAMA3_ANSWER,
        calls=(WEATHER,),
    ),
    "llama-3.3": Family(
        "meta-llama-Llama-3.3-70B-Instruct",
        "llama3",
        _LLAMA3,
        f'{{"type": "function", "name": "weather", "parameters": {_ARGUMENTS}}}<|eot_id|>',
        _LLAMA3_ANSWER,
        calls=(WEATHER,),
    ),
    "firefunction": Family(
        "fireworks-ai-llama-3-firefunction-v2",
        "firefunction",
        _LLAMA3,
        f" functools{_ARRAY}<|eot_id|>",
        _LLAMA3_ANSWER,
    ),
    "functionary-3.1": Family(
        "meetkai-functionary-medium-v3.1",
        "functionary-3.1",
        _LLAMA3,
        f"<function=weather>{_ARGUMENTS}</function><function=clock>{{}}</function><|eom_id|>",
        _LLAMA3_ANSWER,
    ),
    "functionary-3.2": Family(
        "meetkai-functionary-medium-v3.2",
        "functionary-3.2",
        _LLAMA3,
        f"weather\n{_ARGUMENTS}>>>clock\n{{}}<|eot_id|>",
        f"all\n{_LLAMA3_ANSWER}",
    ),
}
