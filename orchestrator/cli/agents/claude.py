"""Claude Code, which is set up through its environment."""

from orchestrator.cli.agents.agent import TIMEOUT_MS, Agent, Invocation, ServedModel

# Subagents and side jobs name a class of model, which would be a 404.
MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS", "FABLE")),
)


def configure(model: ServedModel, given: Invocation) -> Invocation:
    defaults = {
        "API_TIMEOUT_MS": str(TIMEOUT_MS),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.max_output_tokens),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    connection = dict.fromkeys(MODEL_VARIABLES, model.name) | {
        "ANTHROPIC_BASE_URL": model.base_url,
        "ANTHROPIC_AUTH_TOKEN": model.api_key,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context_length),
    }
    return Invocation(given.arguments, defaults | dict(given.environment) | connection)


CLAUDE_CODE = Agent("Claude Code", "@anthropic-ai/claude-code", 32_768, configure)
