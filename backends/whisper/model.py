"""Runs whisper.cpp through pywhispercpp's low-level bindings.

Its `Model` class downloads what is not a file, keeps one call's options for the next, and does not
say when the engine has failed.
"""

import atexit
import logging
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from threading import Event
from typing import Any

import _pywhispercpp as native

from backends.audio.decoding import decode_in_parts
from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import BadRequest, CannotLoad, WorkerError
from backends.skeleton.steps import Steps, divisible
from backends.whisper.transcript import Segment, TimedToken, write_transcript
from backends.whisper.windows import ENDING, SAMPLE_RATE, Windows

log = logging.getLogger(__name__)

LOOKBACK_TOKENS = 224
LONGEST_PIECE = 32  # in bytes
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

    @divisible
    def transcribe(self, request: pb.TranscribeRequest, cancelled: Event) -> Steps[pb.Transcript]:
        options = self._options(request)
        native.assign_abort_callback(options, cancelled.is_set)
        parts = partial(decode_in_parts, request.audio, SAMPLE_RATE, request.max_seconds)
        # It is decoded to its end first, so that a bad file is refused before any hard work.
        num_samples, lowest, highest = 0, 1.0, -1.0
        for part in parts():
            if num_samples:
                yield
            num_samples += len(part)
            lowest, highest = min(lowest, float(part.min())), max(highest, float(part.max()))
        seconds = num_samples / SAMPLE_RATE
        if highest - lowest < 2 * SILENT_PEAK:
            return pb.Transcript(language=options.language, seconds=seconds)
        windows = Windows(iter([part]) if len(part) == num_samples else parts())
        segments: list[Segment] = []
        past = deque(self._spell(request.prompt), maxlen=LOOKBACK_TOKENS)
        while self._hear_window(options, windows, segments):
            # Whisper learnt to go on from what it wrote before, but invents more on a short rest.
            past += self._written()
            options.initial_prompt = ""
            options.set_prompt_tokens([*past] if len(windows.current()) > ENDING else [])
            yield
        transcript = pb.Transcript(language=options.language, seconds=seconds)
        written_in = "en" if request.translate else options.language
        write_transcript(transcript, segments, written_in, word_times=request.word_times)
        return transcript

    def _hear_window(self, options: Any, windows: Windows, segments: list[Segment]) -> bool:
        """Adds to `segments`, and settles the language. Returns whether there is more to hear."""
        samples, percents = windows.current(), []
        num_begun = 0

        def may_begin(*_: object) -> bool:
            nonlocal num_begun
            num_begun += 1
            return num_begun == 1

        native.assign_encoder_begin_callback(options, may_begin)
        native.assign_progress_callback(options, lambda percent, *_: percents.append(percent))
        self._errors.clear()
        if native.whisper_full(self._context, options, samples, len(samples)):
            raise WorkerError(f"whisper.cpp failed: {'; '.join(self._errors)}.")
        options.language = native.whisper_lang_str(native.whisper_full_lang_id(self._context))
        start = windows.start_seconds
        segments += (heard := [*self._segments(start)])
        if num_begun > 1:
            windows.advance(percents[-1], heard[-1].end - start if heard else 0)
        return num_begun > 1

    def _options(self, request: pb.TranscribeRequest) -> Any:
        greedy = native.whisper_sampling_strategy.WHISPER_SAMPLING_GREEDY
        options = native.whisper_full_default_params(greedy)
        options.n_threads = self._threads
        options.print_progress = True  # or the bindings call no progress callback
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

    def _segments(self, offset: float) -> Iterator[Segment]:
        def seconds(ticks: int) -> float:
            return offset + ticks / TICKS_PER_SECOND

        for index in range(native.whisper_full_n_segments(self._context)):
            start = native.whisper_full_get_segment_t0(self._context, index)
            end = native.whisper_full_get_segment_t1(self._context, index)
            yield Segment([*self._tokens(index, seconds)], seconds(start), seconds(end))

    def _tokens(self, segment: int, seconds: Callable[[int], float]) -> Iterator[TimedToken]:
        first_special = native.whisper_token_eot(self._context)
        for index in range(native.whisper_full_n_tokens(self._context, segment)):
            token = native.whisper_full_get_token_data(self._context, segment, index)
            if token.id < first_special:
                piece = native.whisper_token_to_bytes(self._context, token.id)
                yield TimedToken(piece, seconds(token.t0), seconds(token.t1))

    def _spell(self, text: str) -> Iterator[int]:
        """By the longest pieces, as whisper.cpp does. Its bindings cannot give a text's tokens."""
        rest = text.replace("\0", " ").encode()
        while rest:
            starts = (rest[:length] for length in range(LONGEST_PIECE, 0, -1))
            piece = next((start for start in starts if start in self._token_ids), rest[:1])
            if piece in self._token_ids:
                yield self._token_ids[piece]
            rest = rest[len(piece) :]

    @cached_property
    def _token_ids(self) -> dict[bytes, int]:
        ids = range(native.whisper_token_eot(self._context))
        return {native.whisper_token_to_bytes(self._context, token): token for token in ids}

    def _written(self) -> Iterator[int]:
        """With its time stamps, without which the next segments would be as long as a window."""
        context = self._context
        for segment in range(native.whisper_full_n_segments(context)):
            places = range(native.whisper_full_n_tokens(context, segment))
            ids = [native.whisper_full_get_token_id(context, segment, at) for at in places]
            yield from ids
            # A stamp that ends one segment also opens the next, where whisper.cpp leaves it out.
            yield from (last for last in ids[-1:] if last > native.whisper_token_beg(context))

    def _note(self, level: int, text: str) -> None:
        log.debug("%s", text.strip())
        if level == ERROR_LEVEL:
            self._errors.append(text.strip())
