"""What a checkpoint says about its own quantisation."""

import importlib.util
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, RootModel

from gallery.documents import read_json, validate
from gallery.errors import GalleryError

QUANTIZE_CONFIG = "quantize_config.json"


class QuantizationConfig(BaseModel):
    """Fields are those of AutoGPTQ, whose older files name no method."""

    quant_method: str = Field("gptq", validation_alias=AliasChoices("quant_method", "method"))
    format: str | None = Field(None, validation_alias=AliasChoices("checkpoint_format", "format"))
    is_marlin_format: bool | None = None
    bits: float | None = None  # `dynamic` can change it for a module, so the shapes decide
    group_size: int | None = None
    desc_act: bool | None = None
    static_groups: bool | None = None
    sym: bool | None = None
    model_file_base_name: str | None = None
    meta: dict[str, Any] | None = None

    @property
    def is_gptq(self) -> bool:
        return self.quant_method.lower() == "gptq"

    @property
    def layout(self) -> str:
        return "marlin" if self.is_marlin_format else (self.format or "gptq").lower()

    @property
    def is_by_gptqmodel(self) -> bool:
        return "gptqmodel" in str((self.meta or {}).get("quantizer", ""))

    @property
    def base_names(self) -> list[str]:
        """Of the weights' file, in the order in which AutoGPTQ looks for them."""
        usual = f"gptq_model-{self.bits or 4:g}bit-{self.group_size or -1}g"
        return [*filter(None, [self.model_file_base_name]), usual, "model"]

    def require_importable(self) -> None:
        if not self.is_gptq:
            raise _refusal(f"a checkpoint that is already quantised ({self.quant_method})")
        if self.layout not in ("gptq", "gptq_v2"):
            raise _refusal(f"GPTQ weights that were repacked for a kernel ({self.layout})")
        if self.bits not in (None, 2, 3, 4, 8):
            raise _refusal(f"GPTQ weights of {self.bits:g} bits")


class _ModelConfig(BaseModel):
    quantization_config: dict[str, Any] | None = None


def read_quantization(folder: Path) -> QuantizationConfig | None:
    """None for a checkpoint that is not quantised."""
    apart, inside = folder / QUANTIZE_CONFIG, folder / "config.json"
    own = read_json(RootModel[dict[str, Any]], apart).root
    nested = read_json(_ModelConfig, inside).quantization_config or {}
    if not (own or nested):
        return None
    # bitsandbytes and MLX may name no method either.
    is_known = own or nested.keys() & {"method", "desc_act", "sym", "checkpoint_format"}
    method = {} if is_known else {"quant_method": "quantization_config"}
    fields = method | own | {key: value for key, value in nested.items() if value is not None}
    return validate(QuantizationConfig, fields, inside if nested else apart)


def is_gptq(folder: Path) -> bool:
    try:
        quantization = read_quantization(folder)
    except (GalleryError, OSError):
        return (folder / QUANTIZE_CONFIG).exists()  # its import will say what is wrong
    return bool(quantization and quantization.is_gptq)


def transformers_runs_gptq() -> bool:
    return importlib.util.find_spec("gptqmodel") is not None


def _refusal(what: str) -> GalleryError:
    return GalleryError(
        f"Cannot import {what}. Use a ready-made GGUF of this model, its unquantised checkpoint, "
        "or plain GPTQ weights of 2, 3, 4 or 8 bits."
    )
