"""Embeds 256 short texts on Podium and on `llama-server --embeddings`, in turns."""

import argparse
import random
import sys
import time
from functools import partial
from pathlib import Path

import httpx
import uvloop

from backends.machine import usable_cores
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, REQUEST_TIMEOUT_SECONDS
from bench.harness.contest import Contest
from bench.harness.machine import measure_machine
from bench.harness.models import CACHE, installed
from bench.harness.peer import built_peer
from bench.report.results import ModelResults, Results
from bench.report.table import markdown
from bench.workloads.definitions import Round, Workload
from gallery.errors import GalleryError

NUM_TEXTS = 256
TEXT_TOKENS = (8, 16, 24, 32, 48)
# llama-server puts one text of each slot into a batch, so the slots set the batch's size.
PEER_FLAGS = {
    "defaults": (),
    "8 slots": ("-np", "8", "-kvu", "--cache-ram", "0"),
    "32 slots": ("-np", "32", "-kvu", "--cache-ram", "0"),
    "no flash attention": ("-np", "4", "-kvu", "--cache-ram", "0", "-fa", "off"),
}


async def texts_per_second(server: servers.Server, work: Round) -> float:
    """One request, in the format that OpenAI's SDKs ask for. Parsing it is off the clock."""
    lengths = random.Random(work.texts.sampling_seed()).choices(TEXT_TOKENS, k=NUM_TEXTS)
    texts = [work.texts.passage(length) for length in lengths[: work.at_most(NUM_TEXTS)]]
    body = {"model": server.client.model, "input": texts, "encoding_format": "base64"}
    url = f"http://{LOOPBACK}:{server.client.port}/v1/embeddings"
    async with httpx.AsyncClient(timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False) as client:
        started = time.perf_counter()
        try:
            response = await client.post(url, json=body)
        except httpx.HTTPError as error:
            raise BenchError(f"no reply: {error!r}") from None
        seconds = time.perf_counter() - started
    if not response.is_success or len(response.json()["data"]) != len(texts):
        raise BenchError(f"HTTP {response.status_code}: {response.text[:300]}")
    return len(texts) / seconds


WORKLOAD = Workload("embeddings", f"{NUM_TEXTS} short texts", "texts/s", texts_per_second, 1.5)


def main() -> None:
    options = _parse_options()
    try:
        model = options.gguf or installed("all-minilm")
        binary = options.peer or built_peer(CACHE)
    except (BenchError, GalleryError) as error:
        sys.exit(str(error))
    threads = usable_cores()
    peer = partial(servers.llama_server, binary, model, threads, "--embeddings")
    peers: dict[str, servers.Start] = {
        f"llama-server, {name}": partial(peer, *flags) for name, flags in PEER_FLAGS.items()
    }
    podium = partial(servers.podium, model, None)
    without = partial(podium, "--no-cpu-kernels")
    contest = Contest(podium, peers, options.rounds, 1, options.seed, without)
    described = f"llama-server --embeddings, the best of: {', '.join(PEER_FLAGS)}"
    results = Results(measure_machine(threads), described, options.rounds, 1, options.seed)
    outcome = uvloop.run(contest.run(WORKLOAD))
    results.models.append(ModelResults(model.stem, model.stat().st_size, [outcome], None))
    print(markdown(results))
    sys.exit(outcome.failure)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.embeddings", description=__doc__)
    add = parser.add_argument
    add("--peer", type=_file, metavar="PATH", help="a llama-server (default: build one)")
    add("--gguf", type=_file, metavar="PATH", help="an embedding model (default: all-minilm)")
    add("--rounds", type=int, choices=range(1, 101), default=7, metavar="N", help="default: 7")
    add("--seed", type=int, default=random.randrange(2**31), help="of the texts (default: random)")
    return parser.parse_args()


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).absolute()


if __name__ == "__main__":
    main()
