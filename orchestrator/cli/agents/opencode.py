"""opencode, which merges the JSON in a variable over its config files."""

import json
from typing import Any

from orchestrator.cli.agents.agent import KEY_VARIABLE, TIMEOUT_MS, Agent, Invocation, ServedModel
from orchestrator.cli.output import fail

CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
INSTRUCTION_CHARS = 31_000

Config = dict[str, Any]


def configure(model: ServedModel, given: Invocation) -> Invocation:
    limit = {"context": model.context_length, "output": model.max_output_tokens}
    # Unless it is told, it replaces each picture with an error for the model.
    sight = {"attachment": True, "modalities": {"input": ["text", "image"], "output": ["text"]}}
    provider = {
        "name": "Podium",
        "npm": "@ai-sdk/openai-compatible",
        "env": [KEY_VARIABLE],
        "options": {"baseURL": f"{model.base_url}/v1"},
        "models": {model.name: {"limit": limit, **(sight if model.sees else {})}},
    }
    chosen = f"podium/{model.name}"
    connection = {
        "provider": {"podium": provider},
        "enabled_providers": ["podium"],
        "model": chosen,
        "small_model": chosen,
    }
    timeouts = {"headerTimeout": TIMEOUT_MS, "chunkTimeout": TIMEOUT_MS}
    defaults: Config = {"provider": {"podium": {"options": timeouts}}}
    if model.estimate_tokens(INSTRUCTION_CHARS) > model.context_length / 2:
        # Where a summary reaches into the reply's share, it compacts after each reply, without end.
        limit["input"] = model.context_length
        defaults["compaction"] = {"reserved": 0}
    config = _merged(_merged(defaults, _own_config(given)), connection)
    added = {CONFIG_VARIABLE: json.dumps(config), KEY_VARIABLE: model.api_key}
    return Invocation(given.arguments, {**given.environment, **added})


def _own_config(given: Invocation) -> Config:
    try:
        return {**json.loads(given.environment.get(CONFIG_VARIABLE) or "{}")}
    except (ValueError, TypeError):
        fail(f"{CONFIG_VARIABLE} is not a plain JSON object. Correct it, or unset it.")


def _merged(base: Config, over: Config) -> Config:
    merged = base | over
    for key in base.keys() & over.keys():
        if isinstance(base[key], dict) and isinstance(over[key], dict):
            merged[key] = _merged(base[key], over[key])
    return merged


OPENCODE = Agent("opencode", "opencode-ai", INSTRUCTION_CHARS, configure)
