"""What the server adds to calling whisper.cpp and Piper directly: `python -m bench.speech`."""

import argparse
import asyncio
import io
import json
import os
import sys
import time
import wave
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import httpx
import uvloop

from backends.machine import usable_cores
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, REQUEST_TIMEOUT_SECONDS
from bench.harness.contest import PODIUM, rotated
from bench.report.figures import Comparison, compare
from gallery.errors import GalleryError
from gallery.install.installer import install
from gallery.sources.index import find_entry

MODELS = servers.ROOT / ".cache" / "test-models"
DIRECT = "the library"
TARGET_ADDED = 0.10
TEXT = (
    "The morning train left the station a little after seven. Rain had fallen all night, and the "
    "fields were under water. Nobody in the carriage spoke until we reached the coast."
)

# Does the job once, and returns the seconds of audio that it took in or gave out.
Job = Callable[[], Awaitable[float]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speech", description=__doc__)
    parser.add_argument("--rounds", type=_positive, default=15, help="default: 15")
    parser.add_argument("--threads", type=_positive, default=usable_cores(), help="default: all")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        results = uvloop.run(_measure(options.rounds, options.threads))
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Install the whisper and piper extras: make extras")
    except (BenchError, GalleryError) as error:
        sys.exit(str(error))
    print(f"Threads: {options.threads}. Rounds: {options.rounds}. Times are per second of audio.\n")
    print(f"| Job | {PODIUM} | The library | Added, median (range) | Under {TARGET_ADDED:.0%} |")
    print("| --- | --- | --- | --- | --- |")
    for name, result in results.items():
        ratios = (result.ratio, result.highest_ratio, result.lowest_ratio)
        added, least, most = (1 / ratio - 1 for ratio in ratios)
        verdict = "yes" if added < TARGET_ADDED else "no"
        print(
            f"| {name} | {result.ours * 1000:.1f} ms | {result.theirs * 1000:.1f} ms | "
            f"{added:+.1%} ({least:+.1%} to {most:+.1%}) | {verdict} |"
        )


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return number


async def _measure(rounds: int, threads: int) -> dict[str, Comparison]:
    for name in ("whisper-tiny", "piper-ljspeech"):
        install(find_entry(name), MODELS, lambda _: None)
    voice_file = MODELS / "en_US-ljspeech-medium.onnx"
    voice = _load_voice(voice_file, threads)
    whisper_file = MODELS / "ggml-whisper-tiny.bin"
    return {
        "Text to speech": await _speech(voice_file, voice, rounds, threads),
        "Speech to text": await _transcription(whisper_file, _say(voice), rounds, threads),
    }


async def _speech(file: Path, voice: Any, rounds: int, threads: int) -> Comparison:
    """Piper's timing is random, which is why times are divided by the audio's length."""

    async def directly() -> float:
        return _seconds(_say(voice))

    async with servers.podium(file, threads) as server, _client(server) as http:

        async def served() -> float:
            body = {"model": server.client.model, "input": TEXT, "response_format": "wav"}
            return _seconds(_content(await http.post("/v1/audio/speech", json=body)))

        return await _in_turns(server, {PODIUM: served, DIRECT: directly}, rounds)


async def _transcription(file: Path, wav: bytes, rounds: int, threads: int) -> Comparison:
    """The library gets samples that are ready, so that decoding counts against the server."""
    from pywhispercpp.model import Model

    from backends.audio.decoding import decode

    model = Model(
        str(file), n_threads=threads, print_progress=False, redirect_whispercpp_logs_to=None
    )
    samples, seconds = decode(wav, 16_000, 0), _seconds(wav)

    async def directly() -> float:
        model.transcribe(samples, language="en")
        return seconds

    async with servers.podium(file, threads) as server, _client(server) as http:

        async def served() -> float:
            form = {"model": server.client.model, "language": "en"}
            _content(await http.post("/v1/audio/transcriptions", data=form, files={"file": wav}))
            return seconds

        return await _in_turns(server, {PODIUM: served, DIRECT: directly}, rounds)


async def _in_turns(server: servers.Server, jobs: dict[str, Job], rounds: int) -> Comparison:
    figures: dict[str, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():
        await job()  # to load and to warm up
    for number in range(rounds):
        for name in rotated(list(jobs), number):
            # Idle threads spin for a while after a job, in this process as in the server.
            await asyncio.gather(server.settle(), _own_threads_settle())
            began = time.perf_counter()
            audio_seconds = await jobs[name]()
            figures[name].append((time.perf_counter() - began) / audio_seconds)
    return compare(figures.pop(PODIUM), figures, lower_is_better=True)


async def _own_threads_settle() -> None:
    while True:
        used = time.process_time()
        await asyncio.sleep(0.1)
        if time.process_time() - used < 0.02:
            return


def _load_voice(file: Path, threads: int) -> Any:
    """`PiperVoice.load` cannot be told a number of threads."""
    import onnxruntime
    from piper import PiperConfig, PiperVoice

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    config = PiperConfig.from_dict(json.loads(Path(f"{file}.json").read_bytes()))
    return PiperVoice(onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"]), config)


def _say(voice: Any) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        voice.synthesize_wav(TEXT, wav)
    return file.getvalue()


def _seconds(wav: bytes) -> float:
    """From the size and the bytes per second: a stream's header does not know its length."""
    return (len(wav) - 44) / int.from_bytes(wav[28:32], "little")


def _client(server: servers.Server) -> httpx.AsyncClient:
    url = f"http://{LOOPBACK}:{server.client.port}"
    return httpx.AsyncClient(base_url=url, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False)


def _content(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise BenchError(f"HTTP {response.status_code}: {response.text}")
    return response.content


if __name__ == "__main__":
    main()
