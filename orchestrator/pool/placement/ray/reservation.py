"""Reserves resources on one Ray node, and describes the cluster when that fails."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class ResourceRequest:
    cpus: float = 0
    gpus: float = 0
    memory_bytes: float = 0

    @classmethod
    def of(cls, resources: dict[str, float]) -> "ResourceRequest":
        return cls(*(resources.get(name, 0) for name in ("CPU", "GPU", "memory")))

    @property
    def resources(self) -> dict[str, float]:
        every = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory_bytes}
        return {name: amount for name, amount in every.items() if amount}

    def fits_in(self, other: "ResourceRequest") -> bool:
        return all(other.resources.get(name, 0) >= own for name, own in self.resources.items())

    def __str__(self) -> str:
        gpus = f", {self.gpus:g} GPUs" if self.gpus else ""
        memory = f" and {self.memory_bytes / 1e6:,.0f} MB" if self.memory_bytes else ""
        return f"{self.cpus:g} CPUs{gpus}{memory}"


class Reservation:
    """A placement group. While it waits, an autoscaler sees it and may add a node."""

    def __init__(
        self, needs: ResourceRequest, *, on: str = "", not_on: Collection[str] = ()
    ) -> None:
        nodes = on or (f"!in({','.join(not_on)})" if not_on else "")
        selector = [{NODE_ID: nodes}] if nodes else None
        self.needs = needs
        self.group: Any = placement_group([needs.resources], bundle_label_selector=selector)

    async def is_granted(self, seconds: float) -> bool:
        return bool(await asyncio.to_thread(self.group.wait, seconds))

    async def node_id(self) -> str:
        table = await asyncio.to_thread(ray.util.placement_group_table, self.group)
        return str(table["bundles_to_node_id"][0])

    def release(self) -> None:
        """Ray ends the actors in it."""
        remove_placement_group(self.group)


def live_nodes() -> dict[str, ResourceRequest]:
    """What each node that takes work has in all, by its id."""
    nodes = {
        node["NodeID"]: ResourceRequest.of(node["Resources"])
        for node in ray.nodes()
        if node["Alive"]
    }
    return {name: size for name, size in nodes.items() if size.cpus}


def free_in_all() -> ResourceRequest:
    return ResourceRequest.of(ray.available_resources())


def describe_cluster() -> str:
    nodes = live_nodes().values()
    if not nodes:
        return "No node of the cluster has a CPU."
    largest = max(nodes, key=lambda node: node.memory_bytes)
    free = free_in_all()
    return (
        f"Free on its {len(nodes)} nodes together: {free}. The largest node has {largest} in all."
    )
