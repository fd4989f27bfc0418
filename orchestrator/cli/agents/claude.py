"""Claude Code, which is set up through its environment."""

import json

from orchestrator.cli.agents.agent import TIMEOUT_MS, Agent, Invocation, ServedModel

INSTRUCTION_CHARS = 50_000
COMPACTION_MARGIN = 13_000  # the tokens that it keeps free beside the reply's
MIN_ROOM = 16_000  # for the steps between two compactions
# Subagents and side jobs name a class of model, which would be a 404.
MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS", "FABLE")),
)
# These would send the requests elsewhere, or the user's credentials to Podium.
OTHER_PROVIDERS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_OAUTH_TOKEN",
    *(f"CLAUDE_CODE_USE_{name}" for name in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE")),
)
# Auto mode has the model judge each command, on a prompt of 35,000 tokens and within one minute.
NO_AUTO_MODE = {"permissions": {"disableAutoMode": "disable"}}
TIMEOUT_VARIABLES = (
    "API_TIMEOUT_MS",
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS",
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS",
)


def configure(model: ServedModel, given: Invocation) -> Invocation:
    defaults = dict.fromkeys(TIMEOUT_VARIABLES, str(TIMEOUT_MS)) | {
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.max_output_tokens),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    compacts_at = model.context_length - model.max_output_tokens - COMPACTION_MARGIN
    if compacts_at - model.estimate_tokens(INSTRUCTION_CHARS) < MIN_ROOM:
        # It would compact after nearly every step, and give up. This makes it wait for a refusal.
        defaults["CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT"] = "1"
    own = {name: text for name, text in given.environment.items() if name not in OTHER_PROVIDERS}
    connection = dict.fromkeys(MODEL_VARIABLES, model.name) | {
        "ANTHROPIC_BASE_URL": model.base_url,
        "ANTHROPIC_AUTH_TOKEN": model.api_key,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context_length),
        "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",  # also where its definition names a model
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # or the `env` of a settings file would win
        # Or it would rewrite the `model` of the user's settings to suit this kind of account.
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
        "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1",
    }
    names_mode = any(argument.startswith("--permission-mode") for argument in given.arguments)
    flags = [] if names_mode else ["--settings", json.dumps(NO_AUTO_MODE)]
    return Invocation([*flags, *given.arguments], defaults | own | connection)


CLAUDE_CODE = Agent("Claude Code", "@anthropic-ai/claude-code", INSTRUCTION_CHARS, configure)
