"""The `function` mapping: how tools are called under a Go template that shows them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from orchestrator.config.schema.section import Section, key
from orchestrator.config.schema.values import AS_LIST, Texts, lower


class Trigger(Section):
    """An item of `function.grammar.triggers`."""

    word: str = key("The text after which a call must follow.", default=...)


class Replacement(Section):
    """An item of `replace_llm_results` or `replace_function_results`."""

    value: str = key("What replaces each match. `$1` and `${name}` are its groups.", default="")
    key: str = key("A regex.", default=...)


class CallGrammar(Section):
    """The `function.grammar` mapping."""

    disable: bool = key("Leaves the reply free, and only reads it.", "false", default=False)
    parallel_calls: bool = key("Allows several calls in a reply.", "false", default=False)
    disable_parallel_new_lines: bool = key(
        "Keeps an array of calls on one line.", "false", default=False
    )
    mixed_mode: bool = key("Allows text as well as calls.", "false", default=False)
    no_mixed_free_string: bool = key(
        "In mixed mode, allows no text before a call.", "false", default=False
    )
    expect_strings_after_json: bool = key(
        "In mixed mode, allows text after a call.", "false", default=False
    )
    prefix: str = key("Text that comes before the calls.", default="")
    schema_type: Annotated[Literal["json", "llama3.1"], BeforeValidator(lower)] = key(
        "`llama3.1` writes a call as `<function=NAME>{...}</function>`.", "json", default="json"
    )
    properties_order: str = key(
        "`name,arguments` puts a call's name first.", "alphabetical", default=""
    )
    triggers: Annotated[tuple[Trigger, ...], AS_LIST] = key(
        "The reply is free up to the first item's `word`.", default=()
    )


class FunctionConfig(Section):
    """The `function` mapping."""

    disable_no_action: bool = key(
        "Leaves out the pseudo-tool through which a model answers in words.", "false", default=False
    )
    no_action_function_name: str = key("The pseudo-tool's name.", "answer", default="answer")
    no_action_description_name: str = key(
        "The pseudo-tool's description.",
        "LocalAI's",
        default="use this action to answer without performing any action",
    )
    function_name_key: str = key(
        "The JSON key or regex group of a call's name.", "name", default="name"
    )
    function_arguments_key: str = key(
        "The JSON key or regex group of a call's arguments.", "arguments", default="arguments"
    )
    capture_llm_results: Texts = key(
        "Regexes. Group 1 of the first that matches is the content beside the calls.", default=()
    )
    replace_llm_results: Annotated[tuple[Replacement, ...], AS_LIST] = key(
        "Replacements in the reply, after the capture.", default=()
    )
    replace_function_results: Annotated[tuple[Replacement, ...], AS_LIST] = key(
        "Replacements in the text that is searched for calls.", default=()
    )
    json_regex_match: Texts = key(
        "Regexes. Group 1 of the first that matches is where JSON calls are.",
        "the whole reply",
        default=(),
    )
    response_regex: Texts = key(
        "Regexes with the groups `name` and `arguments`. Each match is a call.", default=()
    )
    argument_regex: Texts = key(
        "Regexes with the groups `key` and `value`. Each match is a string argument.", default=()
    )
    argument_regex_key_name: str = key("Another name for the group `key`.", default="key")
    argument_regex_value_name: str = key("Another name for the group `value`.", default="value")
    grammar: CallGrammar = key("What the reply is held to.", default={})
