"""Streams from a worker that computes nothing, over TCP, through a real controller."""

import argparse
import secrets
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import uvloop
import yaml

from backends.registry import BackendEntry
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, Client
from bench.harness.replies import Json
from bench.harness.servers import _cpu_seconds, _free_port, _running
from bench.workloads.definitions import STREAMED
from orchestrator.pool.worker.process import TcpListener, WorkerProcess

CHATTERBOX = BackendEntry(
    "chatterbox",
    "bench.relay.worker",
    (),
    None,
    lambda _: False,
    environment=(("PYTHONPATH", str(servers.ROOT)),),
)
NUM_STREAMS, MESSAGES_EACH, ROUNDS = 200, 200, 5
TOKENS_PER_MESSAGE = (1, 4, 16)


@dataclass(frozen=True)
class _Round:
    num_tokens: int
    seconds: float
    cpu_seconds: float  # the controller's


async def _rows(per_message: int, folder: Path) -> str:
    token, client = secrets.token_hex(16), Client(_free_port(), "model")
    worker = await WorkerProcess.start_on_tcp(
        CHATTERBOX, TcpListener(f"{LOOPBACK}:0", token, folder)
    )
    config = {"name": "model", "worker": f"{LOOPBACK}:{worker.port}", "stopwords": ["<|im_end|>"]}
    config_text = yaml.dump(config | {"parameters": {"batch": per_message}})
    (folder / "model.yaml").write_text(config_text + "template: {chat: '{{.Input}}'}")
    command = [sys.executable, "-m", "orchestrator", "run", "--worker-token", token]
    command += ["--address", f"{LOOPBACK}:{client.port}", "--models-path", str(folder)]
    messages = [{"role": "user", "content": "Go on."}]
    num_tokens = per_message * MESSAGES_EACH
    ollama = replace(client, chat_path="/api/chat")
    dialects: dict[str, tuple[Client, Json]] = {
        "OpenAI": (client, {"messages": messages, "max_tokens": num_tokens, **STREAMED}),
        "Ollama": (ollama, {"messages": messages, "options": {"num_predict": num_tokens}}),
    }
    rounds: dict[str, list[_Round]] = {name: [] for name in dialects}
    try:
        async with _running(command, client, "/readyz") as server:
            assert server.process
            for speaker, body in dialects.values():
                await speaker.chat(body)
            for _ in range(ROUNDS):  # in turns, so that a busy moment hits both
                for name, (speaker, body) in dialects.items():
                    began, used = time.perf_counter(), _cpu_seconds(server.process)
                    replies = await speaker.chat_at_once([body] * NUM_STREAMS)
                    seconds = max(reply.ended_at for reply in replies) - began
                    relayed = sum(reply.completion_tokens for reply in replies)
                    cpu_seconds = _cpu_seconds(server.process) - used
                    rounds[name].append(_Round(relayed, seconds, cpu_seconds))
    finally:
        await worker.stop()
    return "\n".join(
        f"| {per_message} | {name} | {_figures(some)} |" for name, some in rounds.items()
    )


def _figures(rounds: list[_Round]) -> str:
    rates = [one.num_tokens / one.seconds for one in rounds]
    load = median(one.cpu_seconds / one.seconds for one in rounds)
    cost = median(one.cpu_seconds / one.num_tokens for one in rounds) * 1e6
    return (
        f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) | {load:.0%} | {cost:.1f}"
    )


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.relay", description=__doc__).parse_args()
    print(f"{NUM_STREAMS} streams at once, {ROUNDS} rounds.\n")
    print(
        "| Tokens in a message | Dialect | Tokens/s, median (range) "
        "| The controller's share of a core | Its µs for each token |"
    )
    print("| --- | --- | --- | --- | --- |")
    for per_message in TOKENS_PER_MESSAGE:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(uvloop.run(_rows(per_message, Path(folder))))
            except BenchError as error:
                sys.exit(str(error))


if __name__ == "__main__":
    main()
