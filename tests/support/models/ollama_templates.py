"""Go templates in Ollama's style."""

import json

from tests.support.shared_data import shared

LEGACY = (
    "{{ if .System }}<|im_start|>system\n{{ .System }}<|im_end|>\n{{ end }}"
    "{{ if .Prompt }}<|im_start|>user\n{{ .Prompt }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n{{ .Response }}<|im_end|>\n"
)


def calling_in(before, each, after):
    """ChatML with a suffix, reasoning tags that no family has, and calls in the given form."""
    return (
        "{{ if .Suffix }}<PRE>{{ .Prompt }}<SUF>{{ .Suffix }}<MID>{{ else }}"
        "{{ if .Tools }}<|im_start|>tools\n{{ .Tools }}<|im_end|>\n{{ end }}"
        "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        "<|im_start|>{{ .Role }}\n"
        "{{ if and $.IsThinkSet .Thinking }}<muse>{{ .Thinking }}</muse>\n{{ end }}{{ .Content }}"
        "{{ if .ToolCalls }}" + before + "{{ range .ToolCalls }}" + each + "{{ end }}" + after
    ) + (
        '{{ end }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>\n'
        "{{ if $last }}<|im_start|>assistant\n"
        "{{ if and $.IsThinkSet (not $.Think) }}<muse></muse>\n{{ end }}"
        "{{ end }}{{ end }}{{ end }}{{ end }}"
    )


THINKER = calling_in(
    "", '<use>{"tool": "{{ .Function.Name }}", "with": {{ .Function.Arguments }}}</use>', ""
)


def ollama_cases():
    cases = json.loads(shared("ollama/template-cases.json").read_text(encoding="utf-8"))
    return {case["name"]: case for case in cases}
