"""What a run found. The JSON, the table and the chart are all made from this."""

from dataclasses import dataclass, field

from bench.harness.machine import Machine
from bench.report.figures import Comparison
from bench.report.limits import Demand, ModelSize


@dataclass
class Outcome:
    """One workload: a comparison, or else why there is none."""

    workload: str
    title: str
    unit: str
    target: float | None
    floor: float | None
    against_itself: bool
    figures: dict[str, list[float]] = field(default_factory=dict)  # by contender, then by round
    comparison: Comparison | None = None
    failure: str | None = None
    kernels_off: Comparison | None = None
    demand: Demand | None = None


@dataclass
class Footprint:
    ready_seconds: float | None = None
    idle_controller_bytes: float | None = None
    podium_bytes: int | None = None
    peer_bytes: int | None = None
    failure: str | None = None


@dataclass(frozen=True)
class ModelResults:
    model: str
    model_bytes: int
    outcomes: list[Outcome]
    footprint: Footprint | None
    size: ModelSize | None = None


@dataclass(frozen=True)
class Results:
    machine: Machine
    peer: str
    rounds: int
    scale: float
    seed: int
    models: list[ModelResults] = field(default_factory=list)
