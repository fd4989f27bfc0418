"""`podium launch`."""

import os
import shutil
import signal
from enum import StrEnum
from typing import Annotated
from urllib.parse import quote, urlsplit

import typer

from orchestrator.cli.agents.agent import Agent, Invocation, ServedModel
from orchestrator.cli.agents.claude import CLAUDE_CODE
from orchestrator.cli.agents.codex import CODEX
from orchestrator.cli.agents.opencode import OPENCODE
from orchestrator.cli.connection import Connection, RequestFailed, Unreachable
from orchestrator.cli.flags.common import DEFAULT_ADDRESS, AddressOrUrl, ApiKey, parse_server
from orchestrator.cli.output import fail, note

# As it was before a .env was read, which in a project's folder may hold that project's secrets.
INHERITED_ENVIRONMENT = dict(os.environ)
SAMPLE = "Read a file before you edit it, and keep each change small. Run `git status` afterwards."
USUAL_CHARS_PER_TOKEN = 4


class AgentName(StrEnum):
    CODEX = "codex"
    CLAUDE = "claude"
    OPENCODE = "opencode"


AGENTS = {AgentName.CODEX: CODEX, AgentName.CLAUDE: CLAUDE_CODE, AgentName.OPENCODE: OPENCODE}


def launch(
    agent: Annotated[AgentName, typer.Argument(metavar="AGENT", help="codex, claude or opencode.")],
    model: Annotated[str, typer.Argument(help="A model of the running server.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARGUMENTS...]", help="The agent's own arguments."),
    ] = None,
    address: AddressOrUrl = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
) -> None:
    """Start a coding agent on a model of the running server. No config file is changed."""
    chosen, server = AGENTS[agent], Connection(parse_server(address), model, api_key)
    program = shutil.which(agent)
    if not program:
        fail(
            f"{chosen.title} is not installed: there is no `{agent}` on PATH. "
            f"Install it with `npm install -g {chosen.npm_package}`."
        )
    try:
        served = _loaded(server)
    except Unreachable as error:
        fail(f"{error}. Start the server with `podium run`, or say where it is with --address.")
    except RequestFailed as error:
        fail(error)
    _describe(chosen, served)
    environment = _bypassing_proxies(INHERITED_ENVIRONMENT, served.base_url)
    invocation = chosen.configure(served, Invocation(arguments or [], environment))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    try:
        os.execve(program, [program, *invocation.arguments], invocation.environment)
    except OSError as error:
        fail(f"{program} could not be started: {error.strerror}. Install {chosen.title} again.")


def _loaded(server: Connection) -> ServedModel:
    """Loads the model, because a context that is fitted to the memory is settled only then."""
    card = f"/v1/models/{quote(server.model, errors='replace')}"
    server.get(card)
    note(f"Loading {server.model} at {server.address.url}")
    # Unlike /backend/load, this needs no admin key, and it fails for a model that cannot chat.
    server.post("/v1/explain", {"messages": [{"role": "user", "content": "Hi"}]})
    loaded = server.get(card)
    if not (context_length := loaded.get("context_length")):
        fail(f"The backend of {server.model!r} gives no context length. Set its context_size.")
    url, key = server.address.url, server.key or "none"
    sees = "image" in (loaded.get("input_modalities") or ())
    return ServedModel(url, key, server.model, context_length, _chars_per_token(server), sees)


def _chars_per_token(server: Connection) -> float:
    try:
        return len(SAMPLE) / len(server.post("/v1/tokenize", {"content": SAMPLE})["tokens"])
    except RequestFailed:  # the backend has no tokenizer
        return USUAL_CHARS_PER_TOKEN


def _bypassing_proxies(environment: dict[str, str], url: str) -> dict[str, str]:
    """The agents obey HTTP_PROXY even for loopback, and this command went to the server direct."""
    hosts = environment.get("no_proxy") or environment.get("NO_PROXY")
    if hosts != "*":
        hosts = ",".join(filter(None, [hosts, urlsplit(url).hostname]))
    return environment | {"no_proxy": hosts, "NO_PROXY": hosts}


def _describe(agent: Agent, model: ServedModel) -> None:
    note(f"Starting {agent.title} with a context of {model.context_length:,} tokens.")
    needed = model.estimate_tokens(agent.instruction_chars)
    if needed > model.context_length / 2:
        note(
            f"Warning: its instructions and tools alone take about {round(needed, -3):,}. "
            f"Raise the context_size of {model.name!r}, or use another model."
        )
