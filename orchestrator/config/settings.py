"""The settings of one request: the request's own, the YAML's, the model file's or the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.config.schema.model import Parameters

DEFAULTS: Mapping[str, object] = {
    "temperature": 0.9,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.0,
    "typical_p": 1.0,
    "repeat_penalty": 1.0,
    "repeat_last_n": 64,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "mirostat": 0,
    "mirostat_tau": 5.0,
    "mirostat_eta": 0.1,
    "logit_bias": {},
    "suppress_tokens": (),
    "ignore_eos": False,
    "seed": None,
    "max_tokens": None,
    "echo": False,
}


@dataclass(frozen=True)
class Setting:
    value: Any
    source: str  # "request", "default", or a file and its line or key


Settings = Mapping[str, Setting]


def resolve_settings(
    model: Model, requested: Mapping[str, object], recommended: pb.SamplingDefaults | None = None
) -> Settings:
    settings = {
        name: Setting(requested[name], "request") if name in requested else _configured(model, name)
        for name in DEFAULTS
    }
    recommended = recommended or pb.SamplingDefaults()
    for name, source in recommended.sources.items():
        if name in settings and settings[name].source == "default":
            settings[name] = Setting(_recommended(name, recommended.values, settings), source)
    return settings


def _recommended(name: str, values: pb.Sampling, settings: Settings) -> object:
    if name == "suppress_tokens":
        # Whoever raises a token's logit wants that token, and outranks the file.
        wanted = {int(token) for token, bias in settings["logit_bias"].value.items() if bias > 0}
        return [token for token in values.suppress_tokens if token not in wanted]
    value = getattr(values, name)
    return float(f"{value:.7g}") if isinstance(value, float) else value  # a float32's digits


def _configured(model: Model, name: str) -> Setting:
    if name in Parameters.model_fields:
        value, where = getattr(model.config.parameters, name), model.where("parameters", name)
    else:
        value, where = getattr(model.config, name), model.where(name)
    return Setting(DEFAULTS[name], "default") if value in (None, {}) else Setting(value, where)
