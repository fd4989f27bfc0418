"""Codex, which takes any key of its config.toml as a `-c` flag."""

import json

from orchestrator.cli.agents.agent import KEY_VARIABLE, TIMEOUT_MS, Agent, Invocation, ServedModel

INSTRUCTION_CHARS = 39_000


def configure(model: ServedModel, given: Invocation) -> Invocation:
    provider = {
        "name": "Podium",
        "base_url": f"{model.base_url}/v1",
        "wire_api": "responses",
        "env_key": KEY_VARIABLE,
        "stream_idle_timeout_ms": TIMEOUT_MS,
    }
    room = max(0, model.context_length - model.estimate_tokens(INSTRUCTION_CHARS))
    compacts_at = model.context_length - min(model.max_output_tokens, room // 2)
    settings = {f"model_providers.podium.{key}": value for key, value in provider.items()} | {
        "model_provider": "podium",
        "model": model.name,
        "model_context_window": model.context_length,
        "model_auto_compact_token_limit": compacts_at,
        "features.view_image": model.sees,
    }
    flags = []
    for key, value in settings.items():
        flags += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]  # which is TOML too
    return Invocation(
        [*flags, *given.arguments], {**given.environment, KEY_VARIABLE: model.api_key}
    )


CODEX = Agent("Codex", "@openai/codex", INSTRUCTION_CHARS, configure)
