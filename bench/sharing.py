"""Sends a short request behind each of three loads, on Podium and on llama-server, in turns."""

import argparse
import asyncio
import random
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import uvloop

from backends.machine import usable_cores
from bench.embeddings import _file
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, REQUEST_TIMEOUT_SECONDS
from bench.harness.contest import PODIUM, rotated
from bench.harness.models import CACHE, installed
from bench.harness.peer import built_peer
from bench.harness.replies import Json
from bench.workloads.definitions import TEMPLATE_TOKENS, Round
from bench.workloads.texts import Texts
from gallery.errors import GalleryError

PEER = "llama-server"
PEER_SLOTS = 8  # as in its tuned flags; it refuses a request with more choices than that
HEAD_START_SECONDS = 0.4
SHORT_REPLY_TOKENS = 16
TARGET_SLOWDOWN, TARGET_SECONDS, TARGET_THROUGHPUT = 5, 1.0, 0.95


def short_chat(work: Round) -> Json:
    name = work.texts.question().split()[0]
    return work.request([{"role": "user", "content": name}], SHORT_REPLY_TOKENS)


def long_prompt(work: Round, _most_choices: int) -> list[Json]:
    passage = work.texts.passage(work.at_most(1874 - TEMPLATE_TOKENS))
    return [work.request([{"role": "user", "content": passage}], 1)]


def many_choices(work: Round, most_choices: int) -> list[Json]:
    chat, total = [{"role": "user", "content": work.texts.writing_task()}], work.at_most(128)
    counts = [min(most_choices, total - start) for start in range(0, total, most_choices)]
    return [work.request(chat, 24, n=count) for count in counts]


def one_word(work: Round) -> Json:
    return {"input": work.texts.question().split()[0]}


def indexing_batch(work: Round, _most_choices: int) -> list[Json]:
    return [{"input": [work.texts.passage(100) for _ in range(work.at_most(256))]}]


@dataclass(frozen=True)
class Load:
    title: str
    long: Callable[[Round, int], list[Json]]
    short: Callable[[Round], Json]
    counted: str  # the field of `usage` that its throughput is of
    embeds: bool = False


LOADS = {
    "prompt": Load("A chat behind a 1,874-token prompt", long_prompt, short_chat, "total_tokens"),
    "choices": Load("A chat behind `n: 128`", many_choices, short_chat, "completion_tokens"),
    "indexing": Load(
        "One word behind 256 passages", indexing_batch, one_word, "total_tokens", embeds=True
    ),
}


@dataclass(frozen=True)
class Figures:
    alone_seconds: float
    behind_seconds: float
    tokens_per_second: float
    one_after_the_other: float | None  # the same, when the short request waits for the load


async def _send(
    server: servers.Server, load: Load, bodies: Sequence[Json], *, after: float = 0
) -> tuple[float, int]:
    """All at once. Returns the seconds until the last reply, and the tokens that count."""
    path = "embeddings" if load.embeds else "chat/completions"
    url = f"http://{LOOPBACK}:{server.client.port}/v1/{path}"
    fields = {"model": server.client.model} | ({"encoding_format": "base64"} if load.embeds else {})
    # It speaks no TLS, and loading the certificates would take a core from the server.
    async with httpx.AsyncClient(
        timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False, verify=False
    ) as http:
        await asyncio.sleep(after)
        started = time.perf_counter()
        try:
            replies = await asyncio.gather(*(http.post(url, json=one | fields) for one in bodies))
        except httpx.HTTPError as error:
            raise BenchError(f"no reply: {error!r}") from None
        seconds = time.perf_counter() - started
    for reply in replies:
        if not reply.is_success:
            raise BenchError(f"HTTP {reply.status_code}: {reply.text[:300]}")
    if load.counted == "completion_tokens":  # llama-server counts only the first choice's
        return seconds, sum(one["max_tokens"] * one.get("n", 1) for one in bodies)
    return seconds, sum(reply.json()["usage"][load.counted] for reply in replies)


async def measure(server: servers.Server, load: Load, work: Round, *, is_peer: bool) -> Figures:
    send, most_choices = partial(_send, server, load), PEER_SLOTS if is_peer else sys.maxsize
    alone_seconds, alone_tokens = await send([load.short(work)])
    head_start = HEAD_START_SECONDS * min(1, work.scale)
    (long_seconds, long_tokens), (behind_seconds, short_tokens) = await asyncio.gather(
        send(load.long(work, most_choices)), send([load.short(work)], after=head_start)
    )
    together = (long_tokens + short_tokens) / max(long_seconds, head_start + behind_seconds)
    if is_peer:
        return Figures(alone_seconds, behind_seconds, together, None)
    long_seconds, long_tokens = await send(load.long(work, most_choices))
    in_turn = (long_tokens + alone_tokens) / (long_seconds + alone_seconds)
    return Figures(alone_seconds, behind_seconds, together, in_turn)


async def _contest(load: Load, model: Path, options: argparse.Namespace) -> list[str]:
    if task := asyncio.current_task():  # cancelling it stops the servers
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    flags = ("--embeddings", "-np", str(PEER_SLOTS), "-kvu") if load.embeds else servers.TUNED_FLAGS
    starts = {
        PODIUM: servers.podium(model, None),
        PEER: servers.llama_server(options.peer, model, usable_cores(), *flags),
    }
    figures: dict[str, list[Figures]] = {name: [] for name in starts}
    async with AsyncExitStack() as stack:
        running = {name: await stack.enter_async_context(start) for name, start in starts.items()}
        for name, server in running.items():
            await measure(server, load, Round(Texts("warm-up"), 0.05), is_peer=name == PEER)
        for number in range(options.rounds):
            for name in rotated(list(running), number):
                await running[name].settle()
                work = Round(Texts(f"{options.seed} {number}"), 1)
                found = await measure(running[name], load, work, is_peer=name == PEER)
                figures[name].append(found)
                print(f"{load.title}, {name}: {found}", file=sys.stderr)
    return [row(load.title, name, own) for name, own in figures.items()]


def row(title: str, server: str, rounds: Sequence[Figures]) -> str:
    alone = median(one.alone_seconds for one in rounds)
    behind = [one.behind_seconds for one in rounds]
    cells = [title, server, f"{alone:.3f} s"]
    cells.append(f"{median(behind):.3f} s ({min(behind):.3f} to {max(behind):.3f})")
    cells.append(f"{median(one.tokens_per_second for one in rounds):.0f}")
    kept = [one.tokens_per_second / base for one in rounds if (base := one.one_after_the_other)]
    if not kept:
        return f"| {' | '.join(cells)} | | |"
    is_quick = median(behind) <= max(TARGET_SLOWDOWN * alone, TARGET_SECONDS)
    verdict = "met" if is_quick and median(kept) >= TARGET_THROUGHPUT else "missed"
    return f"| {' | '.join(cells)} | {median(kept):.0%} | {verdict} |"


def main() -> None:
    options = _parse_options()
    rows = []
    try:
        options.peer = options.peer or built_peer(CACHE)
        for load in (LOADS[name] for name in options.loads):
            model = installed(options.embedding_model if load.embeds else options.model)
            rows += uvloop.run(_contest(load, model, options))
    except (BenchError, GalleryError) as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Interrupted.")
    print(
        f"Rounds: {options.rounds}. The targets: the short request takes at most {TARGET_SLOWDOWN} "
        f"times as long as alone, or {TARGET_SECONDS:g} s, and the total throughput is at least "
        f"{TARGET_THROUGHPUT:.0%} of that with one request after the other.\n"
    )
    print("| Load | Server | Alone | Behind it (range) | Tokens/s | Throughput kept | Targets |")
    print("| --- " * 7 + "|", *rows, sep="\n")


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.sharing", description=__doc__)
    add = parser.add_argument
    add("--loads", nargs="+", choices=LOADS, default=list(LOADS), help="default: all")
    add("--model", default="smollm2-135m", help="a gallery model (default: smollm2-135m)")
    add("--embedding-model", default="all-minilm", metavar="MODEL", help="default: all-minilm")
    add("--peer", type=_file, metavar="PATH", help="a llama-server (default: build one)")
    add("--rounds", type=int, choices=range(1, 101), default=3, metavar="N", help="default: 3")
    add("--seed", type=int, default=random.randrange(2**31), help="of the texts (default: random)")
    return parser.parse_args()


if __name__ == "__main__":
    main()
