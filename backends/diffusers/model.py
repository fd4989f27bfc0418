"""Draws with a loaded pipeline."""

import copy
import inspect
import io
from functools import cached_property
from threading import Event
from typing import Any

import torch

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import BadRequest, CannotLoad, WorkerError
from backends.skeleton.steps import Steps, divisible

DEFAULT_STEPS = 15  # LocalAI's
NEEDED_ARGUMENTS = ("prompt", "width", "height", "num_inference_steps", "generator")
TOKENIZERS = ("tokenizer_3", "tokenizer_2", "tokenizer")  # a later one reads further


class DiffusionModel(LoadedModel):
    def __init__(self, pipeline: Any, facts: pb.ModelFacts) -> None:
        self.facts = facts
        self._pipeline = pipeline
        self._accepted = inspect.signature(pipeline.__call__).parameters
        if "num_frames" in self._accepted or not self._accepted.keys() >= {*NEEDED_ARGUMENTS}:
            raise CannotLoad(
                f"A {type(pipeline).__name__} does not draw images from text alone. Remove "
                "diffusers.pipeline_type, or use another model."
            )

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        if self._own_tokenizer is None:
            return super().tokenize(request)
        options = {"add_special_tokens": request.as_prompt, "verbose": False}
        ids = self._own_tokenizer.encode(
            request.text, split_special_tokens=bool(request.plain), **options
        )
        return pb.TokenIds(ids=ids)

    @cached_property
    def _own_tokenizer(self) -> Any:
        """A copy, since a drawing on another thread changes the settings of the pipeline's."""
        tokenizers = (getattr(self._pipeline, name, None) for name in TOKENIZERS)
        return copy.deepcopy(next(filter(None, tokenizers), None))

    @divisible
    def draw(self, request: pb.DrawRequest, cancelled: Event) -> Steps[pb.DrawReply]:
        """One image at a time, so that memory does not grow with their number.

        An image is a whole step, since the pipeline's scheduler holds the state of one only.
        """
        arguments = self._arguments(request, cancelled)
        reply = pb.DrawReply()
        for index in range(request.count or 1):
            if index:
                yield
            reply.pngs.append(self._draw_one(arguments, (request.seed + index) % 2**64))
        return reply

    def _arguments(self, request: pb.DrawRequest, cancelled: Event) -> dict[str, Any]:
        def after_step(_pipeline: Any, _step: int, _time: Any, tensors: Any) -> Any:
            if cancelled.is_set():
                raise WorkerError("The request was cancelled.")
            return tensors

        self._check_length("prompt", request.prompt)
        self._check_length("negative prompt", request.negative_prompt)
        asked = {
            "prompt": request.prompt,
            "negative_prompt": request.negative_prompt or None,
            "width": request.width or None,
            "height": request.height or None,
            "num_inference_steps": request.steps or DEFAULT_STEPS,
            "guidance_scale": request.guidance if request.HasField("guidance") else None,
        }
        arguments = {name: value for name, value in asked.items() if value is not None}
        for name in arguments.keys() - self._accepted.keys():
            raise BadRequest(f"This model takes no {name.replace('_', ' ')}. Leave it out.")
        can_stop = "callback_on_step_end" in self._accepted
        return arguments | ({"callback_on_step_end": after_step} if can_stop else {})

    def _check_length(self, what: str, text: str) -> None:
        """The pipeline would drop the end, and say so only in its log."""
        tokenizers = (getattr(self._pipeline, name, None) for name in TOKENIZERS)
        if (tokenizer := next((one for one in tokenizers if one is not None), None)) is None:
            return
        own_limit = self._accepted.get("max_sequence_length")
        limit = (own_limit and own_limit.default) or tokenizer.model_max_length
        if (length := len(tokenizer(text, verbose=False).input_ids)) > limit:
            raise BadRequest(
                f"The {what} has {length} tokens, but this model reads only {limit}. Shorten it."
            )

    def _draw_one(self, arguments: dict[str, Any], seed: int) -> bytes:
        # Noise from the CPU is the same whichever device draws.
        generator = torch.Generator("cpu").manual_seed(seed)
        try:
            output = self._pipeline(**arguments, generator=generator)
        except ValueError as error:  # how pipelines refuse a size or a number of steps
            raise BadRequest(f"The model refused the request: {error}") from error
        if any(getattr(output, "nsfw_content_detected", None) or ()):
            raise BadRequest("The model's safety checker withheld the image. Change the prompt.")
        png = io.BytesIO()
        output.images[0].save(png, "PNG")
        return png.getvalue()
