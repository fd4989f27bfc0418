"""A puppet that plays a model under a coding agent, through a real chat template.

A puppet sees only the last token. So the template looks for each step's sign in the conversation,
and ends the prompt with a token that cues the last step whose sign it found.
"""

import json
from dataclasses import dataclass
from itertools import pairwise

import yaml

from tests.support.models.puppet import real_vocab
from tests.support.shared_data import chat_template

END = "<|im_end|>"
CUES = """
{%- set found = namespace(cue='') %}
{%- set text = messages | map(attribute='content') | select | join %}
{%- for sign, cue in STEPS if add_generation_prompt and sign in text %}
{%- set found.cue = cue %}
{%- endfor %}
{{- found.cue }}"""


@dataclass
class Step:
    sign: str
    reply: list  # of tokens, each of which may be in one step only
    prompt_seconds: float = 0  # these two need tests/support/pauses
    reply_seconds: float = 0  # after its first token


def call(name, **arguments):
    """Qwen's syntax, as two tokens that are cut inside the arguments."""
    text = f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    return [text.removesuffix("}}\n</tool_call>"), "}}\n</tool_call>"]


def add_scripted(server, steps, context_size=65536):
    cues = [f"<|cue{number}|>" for number in range(len(steps))]
    vocab = real_vocab("gpt-2").with_control("<|im_start|>", END, *cues).copy()
    successors, pauses = {}, {}
    for cue, step in zip(cues, steps, strict=True):
        successors |= dict(pairwise([cue, *step.reply, END]))
        pauses[vocab.token_for(cue)] = step.prompt_seconds
        pauses[vocab.token_for(step.reply[0])] = step.reply_seconds
    signs = json.dumps([[step.sign, cue] for cue, step in zip(cues, steps, strict=True)])
    template = chat_template("Qwen-Qwen3-0.6B") + CUES.replace("STEPS", signs)
    name = server.add_puppet(
        ["No step fits."],
        {"context_size": context_size},
        vocab=vocab,
        template=template,
        after=successors,
    )
    file = yaml.safe_load((server.folder / f"{name}.yaml").read_text())["parameters"]["model"]
    (server.folder / file).with_suffix(".pauses").write_text(json.dumps(pauses))
    return name
