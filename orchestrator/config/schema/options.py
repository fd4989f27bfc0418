"""The items of LocalAI's `options` that stand for a key of the YAML."""

import re
from collections.abc import Iterable

from orchestrator.config.schema.values import split_overrides

MAX_PARALLEL = 256  # llama.cpp's limit on sequences in one context

_KEY_BY_OPTION = {
    "parallel": "parallel",
    "n_parallel": "parallel",
    "cpu_moe": "cpu_moe",
    "n_cpu_moe": "n_cpu_moe",
    "override_tensor": "override_tensor",
    "tensor_buft_overrides": "override_tensor",
    "cache_ram": "cache_ram",
}
OPTION_KEYS = tuple(dict.fromkeys(_KEY_BY_OPTION.values()))

_SWITCHES = dict.fromkeys(("", "true", "1", "yes", "on", "enabled"), True)
_SWITCHES |= dict.fromkeys(("false", "0", "no", "off", "disabled"), False)

Value = bool | int | tuple[str, ...]


def key_of(option: str) -> str | None:
    return _KEY_BY_OPTION.get(option.partition(":")[0])


def keys_set_by(options: Iterable[str]) -> dict[str, Value]:
    """The last item for a key wins, but overrides add up. Raises ValueError."""
    values: dict[str, Value] = {}
    for option in options:
        if key := key_of(option):
            value = _read(key, option.partition(":")[2].strip())
            if isinstance(value, tuple) and isinstance(earlier := values.get(key), tuple):
                value = earlier + value
            values[key] = value
    return values


def _read(key: str, text: str) -> Value:
    if key == "override_tensor":
        return split_overrides([text])
    if key == "cpu_moe":
        if text.lower() not in _SWITCHES:
            raise ValueError(f"should set cpu_moe to true or false, not {text!r}")
        return _SWITCHES[text.lower()]
    number = int(text) if re.fullmatch(r"-1|[0-9]{1,9}", text) else None
    if key == "parallel" and (number is None or not 0 <= number <= MAX_PARALLEL):
        raise ValueError(f"should set parallel to a number up to {MAX_PARALLEL}, not {text!r}")
    if number is None or (key == "n_cpu_moe" and number < 0):
        unit = "layers" if key == "n_cpu_moe" else "MiB, or to -1"
        raise ValueError(f"should set {key} to a number of {unit}, not {text!r}")
    return number
