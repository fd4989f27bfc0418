"""Draws up one request's account from what the worker reused and what its key sent before."""

import logging
from array import array
from dataclasses import replace
from zlib import crc32

from backends.protocol import worker_pb2 as pb
from orchestrator.caller import current_caller
from orchestrator.conversation import Conversation
from orchestrator.events import CacheAccount, MissCause, PromptDifference, PromptPlace
from orchestrator.pool.worker.client import Worker
from orchestrator.prompt.media import with_markers
from orchestrator.service.text.cache_account.comparison import Match, best_match, common_length
from orchestrator.service.text.cache_account.history import PastPrompt, PromptHistory
from orchestrator.service.text.cache_account.location import end_of_messages, locate
from orchestrator.service.text.cache_account.wording import summary
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.prompting import PreparedPrompt

log = logging.getLogger("podium.service")

# The last few tokens of a prompt are read again as a matter of course.
LEAST_MISSED_TOKENS = 16
LEAST_LOGGED_TOKENS = 256  # for a sentence of its own, beside the request's line
EXCERPT_CHARS = 40  # on each side of a difference


class CacheAccountant:
    """It sees only the prompts of the request's own key."""

    def __init__(self, history: PromptHistory, plan: GenerationPlan, worker: Worker) -> None:
        self._history, self._plan = history, plan
        self._caller, self._model = current_caller(), plan.profile.model.name
        self._files = worker.files
        self._has_cache = worker.can(pb.CAPABILITY_PROBE_CACHE)
        # Taken now, as a prompt that is read while this one waits could not have been reused.
        recent = history.recent(self._model, self._caller.key_name)
        self._recent = [earlier for earlier in recent if earlier.files == worker.files]

    @property
    def last(self) -> PastPrompt | None:
        return self._recent[0] if self._recent else None

    def forecast(self, reading: pb.PromptReading) -> CacheAccount:
        """For the first prompt, which has not been read. Changes nothing."""
        text = _compared_text(self._plan.prompts[0])
        return self._account(0, reading, best_match(text, self._recent))

    def settle(self, index: int, reading: pb.PromptReading) -> CacheAccount:
        """For a prompt that has been read, and is remembered from now on."""
        prompt, source = self._plan.prompts[index], self._plan.request.prompts[index]
        text = _compared_text(prompt)
        match = best_match(text, self._recent)
        account = replace(
            self._account(index, reading, match),
            request_id=self._caller.request_id,
            memory_ms=round(reading.memory_seconds * 1000, 1),
            disk_ms=round(reading.disk_seconds * 1000, 1),
            read_ms=round(reading.read_seconds * 1000, 1),
        )
        if sum(account.missed_tokens.values()) >= LEAST_LOGGED_TOKENS:
            log.info("%s: request %s: %s", self._model, account.request_id, account.summary)
        if self._has_cache:
            stem = len(text)
            if isinstance(source, Conversation):
                stem = end_of_messages(with_markers(source), prompt.rendered.text)
            tokens = array("I", prompt.tokens)
            past = PastPrompt(self._caller.request_id, self._files, text, tokens, stem, account)
            goes_on = match and match.num_common >= match.earlier.stem_chars
            replaced = match.earlier if match and goes_on else None
            self._history.add(self._model, self._caller.key_name, past, replaced)
        return account

    def _account(self, index: int, reading: pb.PromptReading, match: Match | None) -> CacheAccount:
        tokens = self._plan.prompts[index].tokens
        num_reused = reading.memory_tokens + reading.disk_tokens
        missed, difference = {}, None
        if match:
            num_common = common_length(match.earlier.tokens, array("I", tokens))
            num_held = max(num_reused, min(reading.seen_tokens, num_common))
            num_changed = 0
            # A prompt that the history has forgotten, or another key's, may have matched further.
            if match.differs and num_reused < num_common + LEAST_MISSED_TOKENS:
                difference = self._difference(index, match.earlier, match.num_common, num_common)
                num_after = min(len(match.earlier.tokens), len(tokens)) - max(
                    num_common, num_reused
                )
                num_changed = round(num_after * match.share_after)
            for cause, num_tokens in (
                (MissCause.PROMPT_CHANGED, num_changed),
                (MissCause.EVICTED, num_common - num_held),
                (MissCause.NO_CHECKPOINT, num_held - num_reused),
            ):
                if num_tokens >= LEAST_MISSED_TOKENS:
                    missed[cause] = num_tokens
        num_read = len(tokens) - num_reused
        account = CacheAccount(
            reading.memory_tokens, reading.disk_tokens, num_read, missed, difference
        )
        return replace(account, summary=summary(account))

    def _difference(
        self, index: int, earlier: PastPrompt, offset: int, token: int
    ) -> PromptDifference:
        prompt, source = self._plan.prompts[index], self._plan.request.prompts[index]
        text = _compared_text(prompt)
        if isinstance(source, Conversation):
            place = locate(with_markers(source), prompt.rendered.text, offset)
        else:
            start = text.find(source) if isinstance(source, str) else 0  # a template may wrap it
            place = PromptPlace(position=offset - start if 0 <= start <= offset else offset)
        around = slice(max(0, offset - EXCERPT_CHARS), offset + EXCERPT_CHARS)
        return PromptDifference(
            earlier.request_id, token, place, earlier.text[around], text[around]
        )


def _compared_text(prompt: PreparedPrompt) -> str:
    """Each marker of media becomes a hash of the same length, so that two pictures differ."""
    text, pieces, done = prompt.rendered.text, [], 0
    for (start, end, _), span in zip(prompt.rendered.prompt.media, prompt.media, strict=False):
        digest = crc32(array("I", prompt.tokens[span.start : span.start + span.num_tokens]))
        pieces += [text[done:start], f"<{digest:0{end - start - 2}x}>"]
        done = end
    return "".join([*pieces, text[done:]])
