"""The flags of `podium run` that say how models are loaded, and which stay."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from backends.registry import BackendEntry
from orchestrator.cli.flags.common import flag
from orchestrator.cli.flags.units import parse_bytes, parse_positive_seconds, parse_seconds
from orchestrator.cli.output import fail
from orchestrator.config.prompt_cache import PROMPT_CACHE_BYTES
from orchestrator.location import is_utf8
from orchestrator.pool.policy import PoolPolicy

if TYPE_CHECKING:
    from orchestrator.pool.worker.load_options import LoadDefaults

INT32_MAX = 2**31 - 1

_default = partial(flag, rich_help_panel="For models whose YAML sets none")
_flag = partial(flag, rich_help_panel="Loaded models")
_duration = partial(_flag, parser=parse_positive_seconds, metavar="DURATION")


@dataclass(frozen=True)
class ModelFlags:
    threads: Annotated[
        int | None, _default("threads", "The CPU threads that a model uses.", min=0, max=1024)
    ] = None
    context_size: Annotated[
        int | None,
        _default(
            "context-size",
            "The most tokens in one request. By default, the trained size or what fits in memory.",
            min=-1,
            max=INT32_MAX,
        ),
    ] = None
    f16: Annotated[bool, _default("f16", "Use 16-bit floats, the default on a GPU.")] = False
    no_cpu_kernels: Annotated[
        bool, _default("no-cpu-kernels", "Run llama.cpp's CPU kernels instead of Podium's.")
    ] = False

    prompt_cache: Annotated[
        Path | None,
        _default(
            "prompt-cache",
            "Keep evaluated prompts in this folder, so that they outlive an unload or a restart.",
            metavar="DIR",
            file_okay=False,
        ),
    ] = None
    prompt_cache_size: Annotated[
        int,
        _flag(
            "prompt-cache-size",
            "The most that a prompt cache's folder may hold; 0 is no limit.",
            parser=parse_bytes,
            metavar="SIZE",
            show_default=f"{PROMPT_CACHE_BYTES // 10**9}GB",
        ),
    ] = PROMPT_CACHE_BYTES

    def defaults(self, external: tuple[BackendEntry, ...]) -> "LoadDefaults":
        from orchestrator.pool.worker.load_options import LoadDefaults

        prompt_cache = self.prompt_cache and self.prompt_cache.absolute()
        if not is_utf8(str(prompt_cache)):  # workers get it as text
            fail(f"--prompt-cache {prompt_cache} is not valid UTF-8. Choose another folder.")
        return LoadDefaults(
            self.threads,
            self.context_size,
            self.f16,
            external,
            self.no_cpu_kernels,
            prompt_cache,
            self.prompt_cache_size,
        )


@dataclass(frozen=True)
class PoolFlags:
    load_to_memory: Annotated[
        list[str] | None, _flag("load-to-memory", "Models to load at the start.", metavar="NAMES")
    ] = None
    max_active_backends: Annotated[
        int, _flag("max-active-backends", "The most models loaded at once; 0 is no limit.", min=0)
    ] = PoolPolicy.max_models
    single_active_backend: Annotated[
        bool, _flag("single-active-backend", "The same as --max-active-backends 1.")
    ] = False
    max_memory: Annotated[
        int,
        _flag(
            "max-memory",
            "The memory that all loaded models may take, such as 8GB; 0 allows what is free.",
            parser=parse_bytes,
            metavar="SIZE",
        ),
    ] = PoolPolicy.max_memory_bytes
    enable_watchdog_idle: Annotated[
        bool, _flag("enable-watchdog-idle", "Unload idle models.", also="WATCHDOG_IDLE")
    ] = False
    watchdog_idle_timeout: Annotated[
        float,
        _duration(
            "watchdog-idle-timeout",
            "How long a model may be idle before --enable-watchdog-idle unloads it.",
            show_default="15m",
        ),
    ] = 15 * 60
    room_timeout: Annotated[
        float,
        _duration(
            "room-timeout",
            "How long a load waits for memory, or for another model to unload.",
            parser=parse_seconds,
        ),
    ] = PoolPolicy.room_seconds
    hang_timeout: Annotated[
        float, _duration("hang-timeout", "Replace a worker that is stuck for this long.")
    ] = PoolPolicy.hang_seconds
    max_queue: Annotated[
        int,
        _flag(
            "max-queue",
            "The most requests that one model may have running or waiting.",
            min=1,
            rich_help_panel="Limits",
        ),
    ] = PoolPolicy.max_queue

    def policy(self, idle_seconds: float = 0) -> PoolPolicy:
        """`idle_seconds` holds without --enable-watchdog-idle."""
        return PoolPolicy(
            max_models=1 if self.single_active_backend else self.max_active_backends,
            max_memory_bytes=self.max_memory,
            idle_seconds=self.watchdog_idle_timeout if self.enable_watchdog_idle else idle_seconds,
            room_seconds=self.room_timeout,
            hang_seconds=self.hang_timeout,
            max_queue=self.max_queue,
        )
