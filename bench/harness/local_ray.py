"""A real Ray cluster on this machine, for tests and benchmarks.

Ray asks cloud metadata services about its host and reports its use, even with usage statistics
off. These settings stop both, and it starts only under `scripts/sealed`, where neither can leave.
"""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from bench.errors import BenchError

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else Ray swaps 127.0.0.1 for an outward address
    "RAY_AUTH_MODE": "token",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "1000",
    "RAY_health_check_failure_threshold": "3",
}
OBJECT_STORE_BYTES = 80 * 2**20  # about the least that Ray takes; Podium stores nothing there


def is_sealed() -> bool:
    return [name for name, stats in psutil.net_if_stats().items() if stats.isup] == ["lo"]


class LocalRay:
    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster

    @property
    def address(self) -> str:
        return str(self._cluster.address)

    def add_node(self, cpus: int, memory_bytes: int, gpus: int = 0, **variables: str) -> Any:
        """The first is the head."""
        with patch.dict(os.environ, variables):
            return self._cluster.add_node(
                num_cpus=cpus,
                num_gpus=gpus,
                memory=memory_bytes,
                object_store_memory=OBJECT_STORE_BYTES,
                node_ip_address="127.0.0.1",
                include_dashboard=False,
            )


@contextmanager
def local_ray() -> Iterator[LocalRay]:
    """Processes that are started within it get its settings too."""
    if not is_sealed():
        raise BenchError("Ray is started only where there is no network. Run it by scripts/sealed.")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_bytes(b"{}")  # with it, no cloud is asked
        own = {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        with patch.dict(os.environ, SETTINGS | own):
            from ray.cluster_utils import Cluster

            cluster = Cluster(shutdown_at_exit=False)
            try:
                yield LocalRay(cluster)
            finally:
                cluster.shutdown()
