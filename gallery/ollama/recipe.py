"""What makes up one of Ollama's models, whether layers, a Modelfile or a request say it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gallery.ollama.parameters import YamlKey, yaml_values

# The keys of `template` with which a YAML says how to write a chat.
CHAT_TEMPLATE_KEYS = (
    "chat",
    "chat_message",
    "function",
    "jinja",
    "ollama",
    "use_tokenizer_template",
)
_LAYERS: Mapping[YamlKey, str] = {
    ("backend",): "model",
    ("parameters", "model"): "model",
    ("mmproj",): "projector",
    ("lora_adapters",): "adapter",
    ("draft_model",): "draft",
    ("template", "ollama"): "template",
    ("template", "renderer"): "config",
    ("template", "parser"): "config",
    ("requires",): "config",
    ("system_message",): "system",
    ("messages",): "messages",
    ("license",): "license",
}


@dataclass(frozen=True)
class Recipe:
    """Its files are paths in the models folder. What is empty is inherited."""

    weights: str = ""
    projector: str = ""
    adapters: Sequence[str] = ()
    draft: str = ""
    template: str = ""
    renderer: str = ""
    parser: str = ""
    requires: str = ""
    system: str = ""
    messages: Sequence[Mapping[str, str]] = ()  # each with `role` and `content`
    licenses: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)  # under Ollama's names

    def config(self, base: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A model's YAML as plain data, on top of that of the model which it is made from."""
        config = copy.deepcopy(dict(base or {"backend": "llama-cpp"}))
        if self.template:
            for name in CHAT_TEMPLATE_KEYS:
                (config.get("template") or {}).pop(name, None)
        if self.adapters:
            for name in ("lora_adapter", "lora_scale", "lora_scales"):
                config.pop(name, None)
        licenses = filter(None, [config.pop("license", ""), *self.licenses])
        # Without an action in it, the YAML would take the text for a file's name.
        template = self.template + ("{{/* */}}" if "{{" not in self.template else "")
        files = {
            ("parameters", "model"): self.weights,
            ("mmproj",): self.projector,
            ("lora_adapters",): list(self.adapters),
            ("draft_model",): self.draft,
        }
        texts = {
            ("template", "renderer"): self.renderer,
            ("template", "parser"): self.parser,
            ("template", "ollama"): self.template and template,
            ("system_message",): self.system,
            ("messages",): [dict(message) for message in self.messages],
            ("license",): "\n".join(licenses),
            ("requires",): self.requires,
        }
        for key, value in (_filled(files) | yaml_values(self.parameters) | _filled(texts)).items():
            _put(config, key, value)
        return config


def layers_of(config: Mapping[str, Any]) -> dict[YamlKey, str]:
    """The kind of layer that each key of a `Recipe.config` came from."""
    keys: list[YamlKey] = []
    for name, value in config.items():
        keys += [(name, inner) for inner in value] if isinstance(value, dict) else [(name,)]
    return {key: _LAYERS.get(key, "params") for key in keys if key != ("name",)}


def _filled(values: Mapping[Any, Any]) -> dict[YamlKey, Any]:
    return {key: value for key, value in values.items() if value}


def _put(config: dict[str, Any], key: YamlKey, value: Any) -> None:
    *sections, name = key
    for section in sections:
        config[section] = config.get(section) or {}
        config = config[section]
    if value is None:
        config.pop(name, None)
    else:
        config[name] = value
