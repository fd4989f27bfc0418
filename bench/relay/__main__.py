"""Streams from a worker that computes nothing, over TCP, through a real controller."""

import secrets
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import uvloop
import yaml

from backends.registry import BackendEntry
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, Client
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


async def _row(per_message: int, folder: Path) -> str:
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
    body = {"messages": messages, "max_tokens": per_message * MESSAGES_EACH, **STREAMED}
    rates, loads = [], []
    try:
        async with _running(command, client, "/readyz") as server:
            assert server.process
            await client.chat(body)
            for _ in range(ROUNDS):
                began, used = time.perf_counter(), _cpu_seconds(server.process)
                replies = await client.chat_at_once([body] * NUM_STREAMS)
                seconds = max(reply.ended_at for reply in replies) - began
                rates.append(sum(reply.completion_tokens for reply in replies) / seconds)
                loads.append((_cpu_seconds(server.process) - used) / seconds)
    finally:
        await worker.stop()
    spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
    return f"| {per_message} | {median(rates):,.0f} ({spread}) | {median(loads):.0%} |"


def main() -> None:
    print(f"{NUM_STREAMS} streams at once, {ROUNDS} rounds.\n")
    print("| Tokens in a message | Tokens/s, median (range) | The controller's share of a core |")
    print("| --- | --- | --- |")
    for per_message in TOKENS_PER_MESSAGE:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(uvloop.run(_row(per_message, Path(folder))))
            except BenchError as error:
                sys.exit(str(error))


if __name__ == "__main__":
    main()
