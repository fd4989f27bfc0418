"""What /metrics reports. No label takes its value from what a client made up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import psutil
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from orchestrator.events import CacheAccount, Usage
from orchestrator.pool.lifecycle.model_state import ModelCounts, WorkerStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# From a cached prompt on a GPU to a cold load on a CPU.
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

# The metric's name, its help, and the field of WorkerStatus that it reads.
WORKER_GAUGES = (
    ("running_replies", "Replies being generated.", "running"),
    ("waiting_replies", "Replies that wait for a slot or a load.", "waiting"),
    ("cache_used_tokens", "Tokens in the KV cache.", "cached_tokens"),
    ("cache_size_tokens", "Tokens that the KV cache can hold.", "cache_tokens"),
    ("worker_resident_bytes", "The worker's resident memory.", "resident_bytes"),
    ("worker_estimated_bytes", "Memory set aside for the worker.", "estimated_bytes"),
    ("worker_gpu_bytes", "GPU memory set aside for the worker.", "gpu_bytes"),
)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._requests = self._counter("requests", "Requests that have ended.", "route", "status")
        self._duration = self._histogram("request_seconds", "Time to the last byte.", "route")
        self._failures = self._counter("reply_errors", "Replies that did not finish.", "code")
        self._first = self._histogram("first_token_seconds", "Time to the first token.", "model")
        self._prompt = self._counter("prompt_tokens", "Prompt tokens, cached or not.", "model")
        self._cached = self._counter("cached_tokens", "Prompt tokens found in the cache.", "model")
        self._completion = self._counter("completion_tokens", "Tokens generated.", "model")
        by_source, by_cause = ("model", "source"), ("model", "cause")
        self._sources = self._counter(
            "prompt_source_tokens", "Prompt tokens by source.", *by_source
        )
        self._source_times = self._counter(
            "prompt_source_seconds", "The time they took.", *by_source
        )
        self._misses = self._counter("cache_misses", "Prompts that the cache missed.", *by_cause)
        self._missed = self._counter("cache_missed_tokens", "Tokens that misses cost.", *by_cause)

    def note_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._duration.labels(route).observe(seconds)

    def note_failure(self, code: str) -> None:
        self._failures.labels(code).inc()

    def note_first_token(self, model: str, seconds: float) -> None:
        self._first.labels(model).observe(seconds)

    def note_usage(self, model: str, usage: Usage) -> None:
        self._prompt.labels(model).inc(usage.prompt_tokens)
        self._cached.labels(model).inc(usage.cached_tokens)
        self._completion.labels(model).inc(usage.completion_tokens)

    def note_cache(self, model: str, account: CacheAccount) -> None:
        for source, num_tokens, ms in (
            ("memory", account.memory_tokens, account.memory_ms),
            ("disk", account.disk_tokens, account.disk_ms),
            ("read", account.read_tokens, account.read_ms),
        ):
            self._sources.labels(model, source).inc(num_tokens)
            self._source_times.labels(model, source).inc((ms or 0) / 1000)
        for cause, num_tokens in account.missed_tokens.items():
            self._misses.labels(model, cause).inc()
            self._missed.labels(model, cause).inc(num_tokens)

    def render(self, workers: Sequence[WorkerStatus], counts: Sequence[ModelCounts]) -> bytes:
        return generate_latest(self._registry) + generate_latest(_Snapshot(workers, counts))

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, "podium", registry=self._registry)

    def _histogram(self, name: str, text: str, *labels: str) -> Histogram:
        return Histogram(name, text, labels, "podium", registry=self._registry, buckets=SECONDS)


@dataclass
class _Snapshot(Collector):
    workers: Sequence[WorkerStatus]
    counts: Sequence[ModelCounts]

    def collect(self) -> Iterator[Metric]:
        loads = CounterMetricFamily("podium_loads", "Times it was loaded.", labels=["model"])
        crashes = CounterMetricFamily("podium_crashes", "Workers lost.", labels=["model"])
        queued = GaugeMetricFamily(
            "podium_queued_replies", "Replies running or waiting.", labels=["model"]
        )
        for model in self.counts:
            loads.add_metric([model.name], model.loads)
            crashes.add_metric([model.name], model.crashes)
            queued.add_metric([model.name], model.queued)
        yield from (loads, crashes, queued)
        yield self._gauge("workers", "Workers that are ready.", lambda one: one.state == "ready")
        for name, text, field in WORKER_GAUGES:
            yield self._gauge(name, text, attrgetter(field))
        resident = psutil.Process().memory_info().rss
        yield GaugeMetricFamily("podium_resident_bytes", "The controller's memory.", resident)

    def _gauge(self, name: str, text: str, read: Callable[[WorkerStatus], int]) -> Metric:
        """The sum for each model and node. This machine has no label."""
        loaded = {worker.name for worker in self.workers}
        sums: dict[tuple[str, str | None], int] = {
            (model.name, None): 0 for model in self.counts if model.name not in loaded
        }
        for worker in self.workers:
            sums[worker.name, worker.node] = sums.get((worker.name, worker.node), 0) + read(worker)
        gauge = GaugeMetricFamily(f"podium_{name}", text)
        for (model, node), total in sums.items():
            gauge.add_sample(gauge.name, {"model": model} | ({"node": node} if node else {}), total)
        return gauge
