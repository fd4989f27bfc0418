"""Runs whisper.cpp through pywhispercpp's low-level bindings.

Its `Model` class downloads what is not a file, keeps one call's options for the next, and does not
say when the engine has failed.
"""

import atexit
import logging
from collections.abc import Iterator
from threading import Event
from typing import Any

import _pywhispercpp as native
import numpy as np

from backends.audio.decoding import decode
from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import BadRequest, CannotLoad, WorkerError
from backends.whisper.transcript import Segment, TimedToken, write_transcript

log = logging.getLogger(__name__)

SAMPLE_RATE = 16_000
TICKS_PER_SECOND = 100
SILENT_PEAK = 1e-3  # -60 dB. Given less, Whisper makes words up.
ERROR_LEVEL = 4  # of ggml's log
DETECT = "auto"


class WhisperModel(LoadedModel):
    def __init__(self, request: pb.LoadRequest, facts: pb.ModelFacts, english_only: bool) -> None:
        self.facts = facts
        self._english_only = english_only
        self._threads = request.threads or usable_cores()
        self._errors: list[str] = []
        native.whisper_log_set(self._note)
        atexit.register(native.whisper_log_set, None)  # or the bindings abort at the exit
        options = native.whisper_context_default_params()
        placement = request.placement
        options.use_gpu = not placement.HasField("gpu_layers") or placement.gpu_layers != 0
        options.gpu_device = placement.main_gpu
        self._context = native.whisper_init_from_file_with_params(request.model, options)
        if self._errors:  # the bindings hide whether the context is null
            raise CannotLoad(
                f"whisper.cpp cannot load {request.model} ({self._errors[0]}). Fetch it again."
            )

    def transcribe(self, request: pb.TranscribeRequest, cancelled: Event) -> pb.Transcript:
        options = self._options(request)
        samples = decode(request.audio, SAMPLE_RATE, request.max_seconds)
        seconds = len(samples) / SAMPLE_RATE
        if np.ptp(samples) < 2 * SILENT_PEAK:
            return pb.Transcript(language=options.language, seconds=seconds)
        self._errors.clear()
        native.assign_abort_callback(options, cancelled.is_set)
        if native.whisper_full(self._context, options, samples, len(samples)):
            raise WorkerError(f"whisper.cpp failed: {'; '.join(self._errors)}.")
        language = native.whisper_lang_str(native.whisper_full_lang_id(self._context))
        transcript = pb.Transcript(language=language, seconds=seconds)
        written_in = "en" if request.translate else language
        write_transcript(transcript, self._segments(), written_in, word_times=request.word_times)
        return transcript

    def _options(self, request: pb.TranscribeRequest) -> Any:
        greedy = native.whisper_sampling_strategy.WHISPER_SAMPLING_GREEDY
        options = native.whisper_full_default_params(greedy)
        options.n_threads = self._threads
        options.print_progress = False
        options.language = self._language(request.language)
        options.translate = request.translate
        options.temperature = request.temperature
        options.token_timestamps = request.word_times
        if request.prompt:
            options.initial_prompt = request.prompt.replace("\0", " ")
        return options

    def _language(self, asked: str) -> str:
        """Empty detects it. A region, as in `pt-BR`, means nothing to Whisper."""
        name = asked.lower().replace("_", "-").partition("-")[0]
        if name in ("", DETECT):
            return "en" if self._english_only else ""
        if (number := native.whisper_lang_id(name)) < 0:
            raise BadRequest(
                f"Whisper knows no language {asked!r}. Give a code such as 'de', or none."
            )
        code: str = native.whisper_lang_str(number)
        if self._english_only and code != "en":
            raise BadRequest(f"This model knows only English, not {asked!r}. Ask another model.")
        return code

    def _segments(self) -> Iterator[Segment]:
        for index in range(native.whisper_full_n_segments(self._context)):
            start = native.whisper_full_get_segment_t0(self._context, index)
            end = native.whisper_full_get_segment_t1(self._context, index)
            yield Segment([*self._tokens(index)], start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)

    def _tokens(self, segment: int) -> Iterator[TimedToken]:
        first_special = native.whisper_token_eot(self._context)
        for index in range(native.whisper_full_n_tokens(self._context, segment)):
            token = native.whisper_full_get_token_data(self._context, segment, index)
            if token.id < first_special:
                piece = native.whisper_token_to_bytes(self._context, token.id)
                yield TimedToken(piece, token.t0 / TICKS_PER_SECOND, token.t1 / TICKS_PER_SECOND)

    def _note(self, level: int, text: str) -> None:
        log.debug("%s", text.strip())
        if level == ERROR_LEVEL:
            self._errors.append(text.strip())
