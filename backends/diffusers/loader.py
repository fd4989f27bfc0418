"""A pipeline's facts first, and then, if asked, the running model."""

import json
from typing import Any

import torch

from backends.diffusers.model import DiffusionModel
from backends.diffusers.schedulers import KARRAS, find_scheduler
from backends.diffusers.weights import WAY_OUT, Weights
from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad
from backends.torch_device import choose_place

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
DTYPE_OPTION = "torch_dtype:"
# Drawing takes memory by the image's area, which is not known yet. Larger models draw larger ones.
WORKING_SHARE = 0.3
LIBRARY_BYTES = 400 * 2**20  # torch and diffusers themselves, and the buffers of a small image


class PipelineLoader:
    def __init__(self, request: pb.LoadRequest, weights: Weights) -> None:
        self._request = request
        self._weights = weights
        settings = json.loads(request.config_json or "{}").get("diffusers") or {}
        self._pipeline_type: str = settings.get("pipeline_type") or ""
        scheduler = settings.get("scheduler_type")
        self._scheduler = find_scheduler(scheduler) if scheduler else None
        if weights.single_file and not (self._pipeline_type or weights.pipeline):
            raise CannotLoad(
                f"{request.model} is not a Stable Diffusion checkpoint. If it is another kind of "
                f"diffusion model, name its class in diffusers.pipeline_type. {WAY_OUT}"
            )
        saved = torch.bfloat16 if weights.bfloat16 else None
        self._place = choose_place(request, self._drawing_bytes, saved, self._named_dtype())
        self.facts = self._describe()

    def load(self) -> DiffusionModel:
        torch.set_num_threads(self._request.threads or usable_cores())
        try:
            pipeline = self._read_pipeline().to(self._place.device)
        except CannotLoad:
            raise
        except Exception as error:  # a damaged folder can raise nearly anything
            raise CannotLoad(
                f"diffusers cannot load {self._request.model}. Check that it is whole, and a model "
                f"from text to images. {type(error).__name__}: {error}"
            ) from error
        return DiffusionModel(pipeline, self.facts)

    def _read_pipeline(self) -> Any:
        import diffusers  # seconds more, which Inspect is spared
        import transformers

        diffusers.utils.logging.disable_progress_bar()
        transformers.utils.logging.disable_progress_bar()
        model, weights = self._request.model, self._weights
        automatic = weights.pipeline if weights.single_file else "AutoPipelineForText2Image"
        name = self._pipeline_type or automatic
        if "Pipeline" not in name or not hasattr(diffusers, name):
            raise CannotLoad(
                f"diffusers has no pipeline {name!r}. Remove diffusers.pipeline_type, or name a "
                "class such as StableDiffusionPipeline."
            )
        kind = getattr(diffusers, name)
        if weights.single_file:
            pipeline = _from_single_file(kind, model, self._place.dtype)
        else:
            pipeline = kind.from_pretrained(
                model,
                dtype=self._place.dtype,
                variant=weights.variant,
                trust_remote_code=self._request.trust_remote_code,
            )
        if self._scheduler:
            scheduler, changes = self._scheduler
            own = pipeline.scheduler.config
            pipeline.scheduler = getattr(diffusers, scheduler).from_config(own, **changes)
            if changes.keys() - pipeline.scheduler.config.keys():
                self.facts.warnings.append(
                    f"The {KARRAS} in diffusers.scheduler_type was ignored: {scheduler} has no "
                    "Karras noise levels."
                )
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def _named_dtype(self) -> torch.dtype | None:
        for option in self._request.options:
            if option.startswith(DTYPE_OPTION):
                if (name := option.removeprefix(DTYPE_OPTION).strip()) not in DTYPES:
                    raise CannotLoad(
                        f"Set torch_dtype to one of {', '.join(DTYPES)}, not {name!r}."
                    )
                return DTYPES[name]
        return None

    def _drawing_bytes(self, number_bytes: int) -> int:
        return int(self._weights.num_parameters * number_bytes * (1 + WORKING_SHARE))

    def _describe(self) -> pb.ModelFacts:
        number_bytes = self._place.dtype.itemsize
        weights_bytes = self._weights.num_parameters * number_bytes
        drawing_bytes = self._drawing_bytes(number_bytes)
        memory = pb.MemoryEstimate(
            weights_bytes=weights_bytes,
            cache_bytes=drawing_bytes - weights_bytes + LIBRARY_BYTES,
            gpu_bytes=drawing_bytes if self._place.gpu else 0,
        )
        ignored = [
            f"The option {option!r} was ignored: diffusers takes only torch_dtype."
            for option in self._request.options
            if not option.startswith(DTYPE_OPTION)
        ]
        return pb.ModelFacts(
            capabilities=[pb.CAPABILITY_DRAW, pb.CAPABILITY_TOKENIZE_ONLY],
            architecture=self._pipeline_type or self._weights.pipeline,
            memory=self._place.locate(memory),
            config_keys=["options"],
            warnings=[*self._place.warnings, *ignored],
        )


def _from_single_file(kind: Any, file: str, dtype: torch.dtype) -> Any:
    """diffusers builds a single file's parts in torch's default type, and converts them after."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        pipeline = kind.from_single_file(file, dtype=dtype)
    finally:
        torch.set_default_dtype(default)
    # Noise levels need 32 bits.
    pipeline.scheduler = type(pipeline.scheduler).from_config(pipeline.scheduler.config)
    return pipeline
