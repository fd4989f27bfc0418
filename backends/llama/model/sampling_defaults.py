"""The sampling that a GGUF's publisher recommends: `general.sampling.*` and suppressed tokens."""

from pathlib import Path
from typing import Any

from backends.llama.model.header import SUPPRESS_TOKENS_KEY, GgufHeader
from backends.protocol import worker_pb2 as pb

PREFIX = "general.sampling."
INT32_MAX = 2**31 - 1

# Each key's field of pb.Sampling, and the range that a request may give it too.
NUMBERS: dict[str, tuple[str, type, float, float]] = {
    "temp": ("temperature", float, 0, 100),
    "top_k": ("top_k", int, -1, INT32_MAX),
    "top_p": ("top_p", float, 0, 1),
    "min_p": ("min_p", float, 0, 1),
    "penalty_repeat": ("repeat_penalty", float, 0, 100),
    "penalty_last_n": ("repeat_last_n", int, -1, INT32_MAX),
    "mirostat": ("mirostat", int, 0, 2),
    "mirostat_tau": ("mirostat_tau", float, 0, 100),
    "mirostat_eta": ("mirostat_eta", float, 0, 1),
}
# Our samplers in their order, each with the value of its field that turns it off.
SAMPLERS = {
    "penalties": ("repeat_penalty", 1),
    "top_k": ("top_k", 0),
    "typ_p": ("typical_p", 1),
    "top_p": ("top_p", 1),
    "min_p": ("min_p", 0),
    "temperature": ("temperature", 1),
}
ALIASES = {"nucleus": "top_p", "temp": "temperature", "typ": "typ_p"}
ALIASES |= {"typical": "typ_p", "typical_p": "typ_p"}
IDLE_SAMPLERS = ("dry", "top_n_sigma", "xtc")  # naming one does not turn it on


def with_sampling_defaults(facts: pb.ModelFacts, header: GgufHeader, path: str) -> pb.ModelFacts:
    """`facts`, which has the vocabulary, gains the defaults and what is wrong with them."""
    if pb.CAPABILITY_GENERATE in facts.capabilities:
        _Reader(facts, Path(path).name).read(header.metadata)
    return facts


class _Reader:
    def __init__(self, facts: pb.ModelFacts, file: str) -> None:
        self._facts, self._defaults, self._file = facts, facts.sampling_defaults, file

    def read(self, metadata: dict[str, Any]) -> None:
        for key, value in metadata.items():
            name = key.removeprefix(PREFIX)
            if name == key or name in ("sequence", "xtc_threshold"):
                continue
            if name in NUMBERS:
                self._read_number(key, value)
            elif value:
                self._warn(f"{key} is ignored, as Podium has no such sampler.")
        if sequence := metadata.get(f"{PREFIX}sequence"):
            self._read_sequence(f"{PREFIX}sequence", str(sequence))
        if tokens := metadata.get(SUPPRESS_TOKENS_KEY):
            self._read_suppressed(set(tokens))

    def _read_number(self, key: str, value: Any) -> None:
        field, kind, least, most = NUMBERS[key.removeprefix(PREFIX)]
        try:
            number = float(value)  # llama.cpp reads a number from text too
        except (TypeError, ValueError):
            number = float("nan")
        if least <= number <= most and kind(number) == number:
            self._set(field, key, max(0, kind(number)) if field == "top_k" else kind(number))
            return
        shown = f"{value:g}" if isinstance(value, float) else repr(value)[:40]
        wanted = f"a {'whole ' if kind is int else ''}number from {least} to {most}"
        self._fault(field, f"{key} is ignored, as it should be {wanted}, not {shown}.")

    def _read_sequence(self, key: str, sequence: str) -> None:
        names = [name.strip().lower().replace("-", "_") for name in sequence.split(";")]
        names = [ALIASES.get(name, name) for name in names if name and name not in IDLE_SAMPLERS]
        if names != [name for name in SAMPLERS if name in names]:
            self._warn(f"{key} is ignored, as Podium samples in the order {';'.join(SAMPLERS)}.")
            return
        for name, (field, off) in SAMPLERS.items():
            if name not in names:
                self._set(field, key, off)

    def _read_suppressed(self, tokens: set[int]) -> None:
        vocabulary, key, field = self._facts.vocabulary, SUPPRESS_TOKENS_KEY, "suppress_tokens"
        known = {token for token in tokens if 0 <= token < vocabulary.size}
        if vocabulary.end_tokens and known.issuperset(vocabulary.end_tokens):
            known.difference_update(vocabulary.end_tokens)
            self._fault(
                field, f"{key} holds every end token. Those stay allowed, or no reply could end."
            )
        elif unknown := tokens - known:
            self._fault(field, f"{key} holds ids that the model lacks, such as {min(unknown)}.")
        self._defaults.values.suppress_tokens.extend(sorted(known))
        self._defaults.sources[field] = f"{self._file}: {key}"

    def _set(self, field: str, key: str, value: float) -> None:
        setattr(self._defaults.values, field, value)
        self._defaults.sources[field] = f"{self._file}: {key}"

    def _fault(self, field: str, message: str) -> None:
        self._defaults.faults[field] = f"{self._file}: {message}"

    def _warn(self, message: str) -> None:
        self._facts.warnings.append(f"{self._file}: {message}")
