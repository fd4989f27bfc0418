"""The field `samplers`, with which a client of llama-server chooses and orders its samplers."""

from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.notice import NoticeCode

# In the order in which they run, each with the settings that switch it off.
SAMPLERS: dict[str, dict[str, object]] = {
    "penalties": {"repeat_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0},
    "top_k": {"top_k": 0},
    "typ_p": {"typical_p": 1.0},
    "top_p": {"top_p": 1.0},
    "min_p": {"min_p": 0.0},
    "temperature": {},  # it always holds, or a model set to be greedy would draw at random
}
# These do nothing until a field of their own switches them on, and that field gets the warning.
IDLE = frozenset({"dry", "xtc", "top_n_sigma", "adaptive_p", "tfs_z"})
LETTERS = {"e": "penalties", "k": "top_k", "y": "typ_p", "p": "top_p", "m": "min_p"}
LETTERS |= {"t": "temperature", "i": "infill", "d": "dry", "x": "xtc", "s": "top_n_sigma"}
ALIASES = {"typical_p": "typ_p", "typical": "typ_p", "nucleus": "top_p", "temp": "temperature"}


class SamplerChain:
    def __init__(self, given: list[str] | str | None, omissions: IgnoredFields) -> None:
        """A string has a letter for each sampler."""
        if isinstance(given, str):
            given = [LETTERS.get(letter, letter) for letter in dict.fromkeys(given)]
        spelled = (name.replace("-", "_") for name in (SAMPLERS if given is None else given))
        self._names = list(dict.fromkeys(ALIASES.get(name, name) for name in spelled))
        for name in self._names:
            if name not in (*SAMPLERS, *IDLE, "infill"):
                omissions.add(NoticeCode.FIELD_IGNORED, f"samplers: {name}")
        known = [name for name in self._names if name in SAMPLERS]
        if known != [name for name in SAMPLERS if name in known]:
            omissions.add(NoticeCode.FIELD_IGNORED, "samplers: their order")

    @property
    def has_infill(self) -> bool:
        return "infill" in self._names

    @property
    def switched_off(self) -> dict[str, object]:
        unlisted = (settings for name, settings in SAMPLERS.items() if name not in self._names)
        return {name: value for settings in unlisted for name, value in settings.items()}
