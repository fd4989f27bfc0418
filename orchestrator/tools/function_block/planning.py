"""Turns a YAML's `function` block into one request's tools, grammar and parsing rules."""

from dataclasses import replace

from orchestrator.config.catalog import Model
from orchestrator.config.schema.function import FunctionConfig
from orchestrator.conversation import OutputConstraints, Tool
from orchestrator.formats.families import FUNCTION_TAG, HERMES, MISTRAL_NEMO
from orchestrator.formats.syntax import CallSyntax, JsonCall
from orchestrator.prompt.go.localai import answer_tool
from orchestrator.tools.function_block.calling import FunctionBlockCalling
from orchestrator.tools.function_block.grammar import CallLayout
from orchestrator.tools.function_block.parser import FunctionBlockRules
from orchestrator.tools.function_block.patterns import CallPatterns

_ARRAY = ("[\n", "\n,\n", "\n]")
_ARRAY_ON_ONE_LINE = ("[", ", ", "]")


def call_patterns(function: FunctionConfig) -> CallPatterns:
    return CallPatterns(
        function.capture_llm_results,
        tuple((item.key, item.value) for item in function.replace_llm_results),
        tuple((item.key, item.value) for item in function.replace_function_results),
        function.json_regex_match,
        function.response_regex,
        function.argument_regex,
        (function.function_name_key, function.function_arguments_key),
        (function.argument_regex_key_name, function.argument_regex_value_name),
    )


def call_syntax_text(function: FunctionConfig) -> str:
    """All that the block says of how calls are written, to be searched for markers."""
    regexes = [source for some in call_patterns(function).sources.values() for source in some]
    words = [function.grammar.prefix, *(trigger.word for trigger in function.grammar.triggers)]
    return " ".join([*words, *(source.replace("\\", "") for source in regexes)])


def plan_calling(
    model: Model,
    patterns: CallPatterns,
    tools: tuple[Tool, ...],
    constraints: OutputConstraints,
    *,
    enforced: bool = True,
) -> FunctionBlockCalling:
    function = model.config.function
    strict = any(tool.strict for tool in tools)
    under_grammar = strict or not function.grammar.disable
    answer = answer_tool(function.no_action_function_name, function.no_action_description_name)
    offers_answer = (
        under_grammar
        and not (
            strict
            or function.disable_no_action
            or constraints.must_call
            or constraints.has_document
        )
        and all(tool.name != answer.name for tool in tools)
    )
    shape = (
        _shape(model, constraints, strict=strict, offers_answer=offers_answer) if enforced else None
    )
    reading = FunctionBlockRules(
        patterns,
        held_to=shape.syntax if shape else None,
        only_calls=bool(shape and not shape.may_talk),
        answer_name=answer.name if offers_answer else "",
        parallel=constraints.parallel_calls,
    )
    listed = tuple(tool for tool in tools if not tool.deferred)
    if not offers_answer:
        return FunctionBlockCalling(listed, tools, under_grammar, shape, reading)
    demanding = replace(answer, parameters={**answer.parameters, "required": ["message"]})
    return FunctionBlockCalling(
        (*listed, answer), (*tools, demanding), under_grammar, shape, reading
    )


def _shape(
    model: Model, constraints: OutputConstraints, *, strict: bool, offers_answer: bool
) -> CallLayout | None:
    function = model.config.function
    grammar, configured = function.grammar, _configured_shape(function)
    if constraints.has_document and not constraints.must_call:
        # Only a marker tells a call from a document in time.
        marked = configured if configured.syntax.trigger else _marked_shape(model)
        return replace(marked or CallLayout(HERMES), may_talk=True)
    if not (grammar.disable or grammar.mixed_mode or grammar.triggers):
        # With no pseudo-tool to answer through, a model could never stop calling.
        may_talk = not (constraints.must_call or offers_answer or function.disable_no_action)
        return replace(configured, may_talk=may_talk, text_before=False)
    if grammar.disable and not (constraints.must_call or strict):
        return None
    shape = configured if configured.syntax.trigger else _marked_shape(model)
    if constraints.must_call:
        return shape or configured
    if shape:
        return replace(
            shape,
            may_talk=True,
            text_before=not (grammar.mixed_mode and grammar.no_mixed_free_string),
            text_after=grammar.expect_strings_after_json,
        )
    # Nothing announces a call. Free text could then hold one that only a regex would find.
    return replace(configured, may_talk=not function.response_regex) if strict else None


def _configured_shape(function: FunctionConfig) -> CallLayout:
    grammar = function.grammar
    prefix = grammar.prefix.lstrip("\n")
    if grammar.schema_type == "llama3.1":
        return CallLayout(replace(FUNCTION_TAG, start=prefix, parallel=grammar.parallel_calls))
    keys = function.function_name_key, function.function_arguments_key
    order = [key.strip() for key in grammar.properties_order.split(",")] + sorted(keys)
    # Where LocalAI has no grammar to follow, the model names the tool before it fills it in.
    arguments_first = order.index(keys[1]) < order.index(keys[0]) and not grammar.disable
    body = JsonCall(*keys, arguments_first=arguments_first)
    array = _ARRAY_ON_ONE_LINE if grammar.disable_parallel_new_lines else _ARRAY
    syntax = CallSyntax("json", body, opener=prefix, parallel=False)
    return CallLayout(syntax, array if grammar.parallel_calls else None)


def _marked_shape(model: Model) -> CallLayout | None:
    """The syntax that the YAML's own words point to."""
    function = model.config.function
    syntax_text = f"{call_syntax_text(function)} {model.templates.function or model.templates.chat}"
    word = function.grammar.triggers[0].word.strip() if function.grammar.triggers else ""
    for syntax in (HERMES, FUNCTION_TAG, MISTRAL_NEMO):
        if syntax.trigger in (word or syntax_text):
            if isinstance(syntax.body, JsonCall):
                body = JsonCall(function.function_name_key, function.function_arguments_key)
                return CallLayout(replace(syntax, body=body))
            return CallLayout(syntax)
    if not word:
        return None
    configured = _configured_shape(function)
    return replace(configured, syntax=replace(configured.syntax, opener=word + "\n"))
