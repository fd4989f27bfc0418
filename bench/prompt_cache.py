"""Times the first token after a long prefix: on a cold server, and from disk after a restart."""

import argparse
import random
import statistics
import sys
import tempfile
from pathlib import Path

import uvloop

from bench.errors import BenchError
from bench.harness import servers
from bench.harness.models import installed
from bench.harness.replies import Json, Reply
from bench.workloads.texts import Texts
from gallery.errors import GalleryError

GOAL = 10  # times as soon


async def measure(model: Path, texts: Texts, options: argparse.Namespace) -> tuple[Reply, Reply]:
    """The same request before and after a restart."""
    loading = () if options.with_load else ("--load-to-memory", model.name)

    async def on_a_new_server(body: Json, folder: str) -> Reply:
        flags = (*loading, "--prompt-cache", folder)
        async with servers.podium(model, options.threads, *flags) as server:
            await server.settle()
            return await server.client.chat(body)

    body = _chat(texts.passage(options.tokens), texts.question())
    with tempfile.TemporaryDirectory() as folder:
        return await on_a_new_server(body, folder), await on_a_new_server(body, folder)


def _chat(prefix: str, question: str) -> Json:
    return {
        "messages": [{"role": "system", "content": prefix}, {"role": "user", "content": question}],
        "temperature": 0,
        "max_tokens": 16,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _first_token_ms(reply: Reply) -> float:
    return 1000 * (reply.text_times[0] - reply.sent_at)


def main() -> None:
    options, ratios = _parse_options(), []
    try:
        model = options.gguf or installed(options.model)
        print("| Prompt tokens | From disk | Cold, ms | Restarted, ms | Ratio | Same answer |")
        print("| --- " * 6 + "|")
        for number in range(options.rounds):
            texts = Texts(f"{options.seed}-{number}")
            cold, warm = uvloop.run(measure(model.absolute(), texts, options))
            ratios.append(_first_token_ms(cold) / _first_token_ms(warm))
            print(
                f"| {warm.prompt_tokens:,} | {warm.cached_tokens:,} | {_first_token_ms(cold):,.0f} "
                f"| {_first_token_ms(warm):,.0f} | {ratios[-1]:.1f} "
                f"| {'yes' if warm.text == cold.text else 'no'} |",
                flush=True,
            )
    except (BenchError, GalleryError) as error:
        sys.exit(f"bench: {error}")
    median = statistics.median(ratios)
    print(f"\n{model.stem}: the first token comes {median:.1f} times as soon. The goal is {GOAL}.")
    sys.exit(median < GOAL)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.prompt_cache", description=__doc__)
    add = parser.add_argument
    add("--model", default="smollm2-135m", metavar="NAME", help="default: smollm2-135m")
    add("--gguf", type=Path, metavar="PATH", help="a model's file, instead of --model")
    add("--tokens", type=int, default=4000, metavar="N", help="in the prefix (default: 4000)")
    add("--threads", type=int, metavar="N", help="default: the server's own")
    add("--with-load", action="store_true", help="count the model's load in both times")
    add("--rounds", type=int, choices=range(1, 101), default=5, metavar="N", help="default: 5")
    add("--seed", type=int, default=random.randrange(2**31), help="of the texts (default: random)")
    return parser.parse_args()


if __name__ == "__main__":
    main()
