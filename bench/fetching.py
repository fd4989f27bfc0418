"""Times how an empty `podium worker` fetches one large file over loopback, beside a local copy."""

import argparse
import hashlib
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from bench.errors import BenchError
from bench.harness.client import LOOPBACK, REQUEST_TIMEOUT_SECONDS
from orchestrator.pool.worker.process import ResourceUsage

BLOCK_BYTES = 10**6
FILE = "weights.gguf"  # of noise, so the load that follows the transfer fails at once
TOKEN = secrets.token_hex()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as root:
        here, box = Path(root, "controller"), Path(root, "box")
        here.mkdir()
        _write_noise(here / FILE, megabytes)
        copy_seconds = _copy_and_hash(here / FILE, Path(root, "copy"))
        seconds, usage = _fetch(here, box)
    print(f"Fetched and verified: {megabytes / seconds:,.0f} MB/s")
    print(f"Copied, hashed once and synced by one thread: {megabytes / copy_seconds:,.0f} MB/s")
    for name, samples in usage.items():
        sizes = [sample.resident_bytes / 1e6 for sample in samples]
        cpu_seconds = samples[-1].cpu_seconds - samples[0].cpu_seconds
        print(
            f"The {name}: from {sizes[0]:,.0f} to {max(sizes):,.0f} MB, {cpu_seconds:.1f} s of CPU"
        )


def _write_noise(path: Path, megabytes: int) -> None:
    block = os.urandom(BLOCK_BYTES)
    with path.open("wb") as file:
        file.writelines(block for _ in range(megabytes))
        os.fsync(file.fileno())


def _copy_and_hash(source: Path, copy: Path) -> float:
    started, digest = time.perf_counter(), hashlib.sha256()
    with source.open("rb") as reader, copy.open("wb") as writer:
        while block := reader.read(BLOCK_BYTES):
            digest.update(block)
            writer.write(block)
        os.fsync(writer.fileno())
    seconds = time.perf_counter() - started
    copy.unlink()
    return seconds


def _fetch(here: Path, box: Path) -> tuple[float, dict[str, list[ResourceUsage]]]:
    """The seconds until the file has its name, and each end's usage meanwhile."""
    with (
        _podium("worker", "--listen", box) as (parent, address),
        _podium("run", "--address", here) as (controller, url),
        httpx.Client(base_url=url, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False) as http,
        ThreadPoolExecutor(1) as thread,
    ):
        (here / "m.yaml").write_text(f"name: m\nworker: {address}\nparameters: {{model: {FILE}}}")
        ends = {"controller": controller, "worker": parent.children()[0]}
        usage = {name: [_usage(end)] for name, end in ends.items()}
        started = time.perf_counter()
        load = thread.submit(http.post, "/backend/load", json={"model": "m"})
        while not (load.done() or (box / FILE).exists()):
            for name, end in ends.items():
                usage[name].append(_usage(end))
            time.sleep(0.02)
        if not (box / FILE).exists():
            raise BenchError(load.result().text)
        return time.perf_counter() - started, usage


def _usage(process: psutil.Process) -> ResourceUsage:
    times = process.cpu_times()
    return ResourceUsage(times.user + times.system, process.memory_info().rss)


@contextmanager
def _podium(verb: str, address_flag: str, folder: Path) -> Iterator[tuple[psutil.Process, str]]:
    """With the address that it listens on."""
    command = [sys.executable, "-m", "orchestrator", verb, address_flag, f"{LOOPBACK}:0"]
    command += ["--models-path", str(folder), "--worker-token", TOKEN]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            lines = (re.search(r"Listening on ([^\s,]+)", line) for line in process.stderr or ())
            if (found := next(filter(None, lines), None)) is None:
                raise BenchError(f"`podium {verb}` did not start.")
            yield psutil.Process(process.pid), found[1]
        finally:
            process.terminate()
            process.communicate()


if __name__ == "__main__":
    main()
