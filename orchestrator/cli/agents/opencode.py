"""opencode, which merges the JSON in a variable over its config files."""

import json

from orchestrator.cli.agents.agent import KEY_VARIABLE, TIMEOUT_MS, Agent, Invocation, ServedModel

CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"


def configure(model: ServedModel, given: Invocation) -> Invocation:
    limit = {"context": model.context_length, "output": model.max_output_tokens}
    provider = {
        "name": "Podium",
        "npm": "@ai-sdk/openai-compatible",
        "options": {
            "baseURL": f"{model.base_url}/v1",
            "apiKey": f"{{env:{KEY_VARIABLE}}}",
            "headerTimeout": TIMEOUT_MS,
            "chunkTimeout": TIMEOUT_MS,
        },
        "models": {model.name: {"limit": limit}},
    }
    chosen = f"podium/{model.name}"
    config = {"provider": {"podium": provider}, "model": chosen, "small_model": chosen}
    added = {CONFIG_VARIABLE: json.dumps(config), KEY_VARIABLE: model.api_key}
    return Invocation(given.arguments, {**given.environment, **added})


OPENCODE = Agent("opencode", "opencode-ai", 16_384, configure)
