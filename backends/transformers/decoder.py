"""The forward passes of one request, and the past keys and values that it keeps between them."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedModel

from backends.text.candidates import Logits

# A model returns its cache under the name by which it takes it back. Families and releases differ.
CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
KEY_VALUE_LAYERS = frozenset({"full_attention", "sliding_attention", "chunked_attention"})


class TorchNetwork:
    """The weights, which all requests share, and what their forward pass allows."""

    def __init__(
        self, model: PreTrainedModel, chunk_tokens: int, decoder_start: Sequence[int]
    ) -> None:
        self.model = model
        self.decoder_start = decoder_start
        parameters = inspect.signature(model.forward).parameters
        self.options: dict[str, int] = {"use_cache": True, "return_dict": True}
        self.options |= {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        config = model.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        # Past this length LongRoPE changes its frequencies, which makes the cached keys wrong.
        self.rope_switch = (
            rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else 0
        )
        # A recurrent layer takes several tokens only from a blank state, and dynamic RoPE depends
        # on the length of what it is given.
        chunks = (
            ("cache" in parameters or "past_key_values" in parameters)
            and KEY_VALUE_LAYERS.issuperset(getattr(config, "layer_types", None) or ())
            and rope.get("rope_type") not in ("dynamic", "longrope")
        )
        self.chunk_tokens = chunk_tokens if chunks else sys.maxsize

    def tensor(self, ids: Sequence[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self.model.device)


class TorchDecoder:
    def __init__(self, network: TorchNetwork, num_prompt_tokens: int) -> None:
        self.num_cached_tokens = 0
        self._network = network
        self._num_prompt_tokens = num_prompt_tokens
        self._cache: dict[str, Any] = {}
        self._encoded: Any = None

    def evaluate(self, tokens: list[int]) -> Logits | None:
        network = self._network
        with torch.inference_mode():
            if not network.model.config.is_encoder_decoder:
                return self._decode("input_ids", tokens)
            if self._encoded is None:
                # Every token of the prompt attends to every other, so it cannot be cut in chunks.
                prompt = network.tensor(tokens[: self._num_prompt_tokens])
                self._encoded = network.model.get_encoder()(input_ids=prompt, return_dict=True)
            reply = [*network.decoder_start, *tokens[self._num_prompt_tokens :]]
            return self._decode("decoder_input_ids", reply, encoder_outputs=self._encoded)

    def _decode(self, argument: str, tokens: list[int], **inputs: Any) -> Logits | None:
        network = self._network
        if self.num_cached_tokens <= network.rope_switch < len(tokens):
            self._cache, self.num_cached_tokens = {}, 0
        chunk = tokens[self.num_cached_tokens : self.num_cached_tokens + network.chunk_tokens]
        evaluated = self.num_cached_tokens + len(chunk)
        inputs[argument] = network.tensor(chunk)
        output = network.model(**inputs, **self._cache, **network.options)
        name = next((name for name in CACHE_NAMES if name in output), None)
        self._cache = {name: output[name]} if name else {}
        self.num_cached_tokens = evaluated if self._cache else 0
        if evaluated < len(tokens):
            return None
        logits: Logits = output.logits[0, -1].float().cpu().numpy()
        return logits
