"""Asks SmolVLM about drawn pictures, on Podium and on `llama-server --mmproj`, in turns."""

import argparse
import base64
import io
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import httpx
import uvloop
from PIL import Image, ImageDraw

from backends.machine import usable_cores
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, REQUEST_TIMEOUT_SECONDS
from bench.harness.contest import PODIUM, rotated
from bench.harness.models import CACHE, installed
from bench.harness.peer import built_peer
from bench.harness.replies import Json, Reply
from gallery.errors import GalleryError
from gallery.uris import projector_beside
from orchestrator.service.text.cache_account.comparison import common_length

MODEL = "smolvlm-256m"
SIZE, TILE_TOKENS, MARKERS = (512, 320), 64, 4
PEER_FLAGS = {"llama-server": (), "llama-server, 8 slots": ("-np", "8", "-kvu")}
NEW, SECOND, CROWD = "First token, new picture", "First token, second question", "Eight clients"
GOALS = {NEW: 1, SECOND: 1.2, CROWD: 3}  # times as fast as the better peer
WORDS = ("APPLE", "RIVER", "STONE", "TIGER", "HOUSE", "CLOUD", "MUSIC", "TRAIN", "LEMON", "NIGHT")
COLOURS = ("red", "green", "blue", "orange", "purple")
QUESTIONS = (
    "What word is written here?",
    "What colour is the shape?",
    "Describe the picture.",
    "Is there a circle?",
    "How many letters are there?",
    "What is below the word?",
    "Is the background white?",
    "Give it a title.",
)
TIE = 0.15  # the most by which the log-probabilities of two tokens differ


@dataclass
class Findings:
    seconds: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    answers: list[str] = field(default_factory=list)  # each is "same", "tie" or "different"


def draw(chance: random.Random) -> str:
    """A word above a shape, as a data URL."""
    picture, file = Image.new("RGB", SIZE, "white"), io.BytesIO()
    canvas, left = ImageDraw.Draw(picture), chance.randrange(20, 380)
    canvas.text((chance.randrange(10, 90), 20), chance.choice(WORDS), "black", font_size=110)
    shape = chance.choice([canvas.ellipse, canvas.rectangle])
    shape((left, 180, left + 110, 290), fill=chance.choice(COLOURS))
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def asking(url: str, question: str) -> Json:
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    return {
        "messages": [{"role": "user", "content": parts}],
        "temperature": 0,
        "max_tokens": 16,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


@asynccontextmanager
async def started(options: argparse.Namespace) -> AsyncIterator[dict[str, servers.Server]]:
    """All with the same files, and as many tiles to a picture."""
    model = installed(MODEL)
    projector, tiles = projector_beside(model), options.tiles
    # The peer's limit counts only the tiles, and Podium's the overview and the markers too.
    theirs = TILE_TOKENS * tiles
    limit = tiles and (TILE_TOKENS + MARKERS) * (tiles + 1)
    binary, threads = options.peer or built_peer(CACHE), options.threads
    flags = ("--mmproj", str(projector), *(("--image-max-tokens", str(theirs)) if tiles else ()))
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for file in model, projector:
            (folder / file.name).symlink_to(file)
        (folder / f"{MODEL}.yaml").write_text(
            f"name: {MODEL}\nmmproj: {projector.name}\nimage_max_tokens: {limit}\n"
            f"parameters: {{model: {model.name}}}\n"
        )
        starts = {PODIUM: servers.podium(Path(MODEL), threads, "--models-path", str(folder))} | {
            name: servers.llama_server(binary, model, threads, *flags, *own)
            for name, own in PEER_FLAGS.items()
        }
        yield {name: await stack.enter_async_context(start) for name, start in starts.items()}


async def measure(options: argparse.Namespace) -> Findings:
    findings, chance = Findings(), random.Random(options.seed)
    async with started(options) as running:
        warm_up = asking("", QUESTIONS[0]) | {"messages": [{"role": "user", "content": "Hello"}]}
        for server in running.values():
            await server.client.chat(warm_up)
            await server.settle()
        for number in range(options.pictures):
            url, replies = draw(chance), {}
            bodies = [asking(url, question) for question in QUESTIONS[:2]]
            for name, server in rotated([*running.items()], number):
                replies[name] = await server.client.chat_in_turn(bodies)
                for title, reply in zip((NEW, SECOND), replies[name], strict=True):
                    findings.seconds[title, name].append(reply.text_times[0] - reply.sent_at)
                await server.settle()
            for pair in zip(bodies, replies[PODIUM], replies["llama-server"], strict=True):
                findings.answers.append(await _compare(running[PODIUM], *pair))
        for number in range(options.crowds):
            url = draw(chance)
            for name, server in rotated([*running.items()], number):
                crowd = await server.client.chat_at_once([asking(url, one) for one in QUESTIONS])
                seconds = max(one.ended_at for one in crowd) - min(one.sent_at for one in crowd)
                findings.seconds[CROWD, name].append(seconds)
                await server.settle()
    return findings


async def _compare(podium: servers.Server, body: Json, ours: Reply, theirs: Reply) -> str:
    if ours.prompt_tokens != theirs.prompt_tokens:
        raise BenchError(f"the prompts have {ours.prompt_tokens} and {theirs.prompt_tokens} tokens")
    if ours.text.strip() == theirs.text.strip():
        return "same"
    print(f"Podium said {ours.text!r}, and llama-server {theirs.text!r}.", file=sys.stderr)
    asked = {"model": MODEL, "logprobs": True, "top_logprobs": 2}
    asked |= {key: body[key] for key in ("messages", "temperature", "max_tokens")}
    async with httpx.AsyncClient(timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False) as client:
        url = f"http://{LOOPBACK}:{podium.client.port}/v1/chat/completions"
        tokens = (await client.post(url, json=asked)).json()["choices"][0]["logprobs"]["content"]
    num_common, text = common_length(ours.text.lstrip(), theirs.text.lstrip()), ""
    for token in tokens:
        text = (text + token["token"]).lstrip()
        best, rival = token["top_logprobs"]
        # The two may part in a token whose text starts alike, or where ours ends.
        if len(text) >= num_common and best["logprob"] - rival["logprob"] <= TIE:
            return "tie"
        if len(text) > num_common:
            break
    return "different"


def report(findings: Findings) -> bool:
    """Whether every goal is met."""
    names, is_met = [PODIUM, *PEER_FLAGS], "different" not in findings.answers
    print(f"| Median, ms | {' | '.join(names)} | Ratio | Goal |")
    print("| --- " * (len(names) + 3) + "|")
    for title, goal in GOALS.items():
        if findings.seconds[title, PODIUM]:
            ours, *theirs = times = [1000 * median(findings.seconds[title, name]) for name in names]
            cells = " | ".join(f"{time:,.0f}" for time in times)
            print(f"| {title} | {cells} | {min(theirs) / ours:.2f} | {goal} |")
            is_met &= min(theirs) / ours >= goal
    same, ties, different = map(findings.answers.count, ("same", "tie", "different"))
    print(f"\nGreedy answers: {same} the same, {ties} parted at a tie, {different} different.")
    return is_met


def main() -> None:
    try:
        sys.exit(not report(uvloop.run(measure(_parse_options()))))
    except (BenchError, GalleryError) as error:
        sys.exit(f"bench: {error}")


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.pictures", description=__doc__)
    add = parser.add_argument
    add("--peer", type=Path, metavar="PATH", help="a llama-server (default: build one)")
    add("--pictures", type=int, default=12, metavar="N", help="asked about alone (default: 12)")
    add("--crowds", type=int, default=2, metavar="N", help="of eight clients (default: 2)")
    add("--tiles", type=int, default=1, metavar="N", help="beside the overview (default: 1)")
    add("--threads", type=int, default=usable_cores(), metavar="N", help="default: the cores")
    add("--seed", type=int, default=random.randrange(2**31), help="default: random")
    return parser.parse_args()


if __name__ == "__main__":
    main()
