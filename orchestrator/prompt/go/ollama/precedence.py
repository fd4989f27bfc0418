"""Ollama's rule for a model that has both a Go template and a Jinja one."""

import re

from orchestrator.formats.harmony import END, START
from orchestrator.prompt.go.interpreter import GoTemplateError
from orchestrator.prompt.go.ollama.tree import read_template

_GO_RESULTS = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')
_JINJA_CALLS = re.compile("tool_calls|assistant_tool_call")
_JINJA_RESULTS = re.compile(
    r"""tool_response|tool_results|ipython|(?:role['"]\]|message\.role) == ['"]tool['"]"""
)
_JINJA_SPLITS_THOUGHT = re.compile(r"""content\.split\(['"]</think>['"]\)""")


def jinja_wins(go: str, jinja: str, architecture: str) -> bool:
    """It does if it can do more, but never at the cost of earlier calls and their results."""
    if architecture == "gpt-oss" and START in go and END in go:
        return False
    try:
        tree = read_template(go)
    except GoTemplateError:
        return False  # the fault is to be reported, not hidden
    go_can = ("Tools" in tree.fields, tree.think_tags is not None, "Suffix" in tree.fields)
    jinja_can = ("tools" in jinja or "tool_call" in jinja, _jinja_thinks(jinja), False)
    go_replays = bool(tree.fields >= {"Tools", "ToolCalls"} and _GO_RESULTS.search(go))
    jinja_replays = bool(_JINJA_CALLS.search(jinja) and _JINJA_RESULTS.search(jinja))
    if sum(jinja_can) > sum(go_can):
        return jinja_replays or not go_replays
    return jinja_can == go_can and jinja_replays and not go_replays


def _jinja_thinks(source: str) -> bool:
    return ("<think>" in source and "</think>" in source) or bool(
        _JINJA_SPLITS_THOUGHT.search(source)
    )
