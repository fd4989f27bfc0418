"""One request inside a worker: its tokens so far, and how the next one is chosen."""

from collections import deque
from collections.abc import Collection

import numpy as np

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadRequest, WorkerError
from backends.skeleton.shares import owner_of
from backends.text.candidates import Logits, likeliest
from backends.text.constraint import Constraint
from backends.text.infill_sampler import keep_confident
from backends.text.media.tiles import Tiles
from backends.text.sampler import Sampler
from backends.text.timing import Timing
from backends.text.vocabulary import Vocabulary


class Generation:
    """The compute thread writes it. The event loop reads it, drains `unsent`, and may cancel."""

    def __init__(
        self,
        request: pb.GenerateRequest,
        vocabulary: Vocabulary,
        context_size: int,
        *,
        constraint: Constraint | None = None,
        encoder_decoder: bool = False,
        tiles: Tiles | None = None,
    ) -> None:
        self.tiles = tiles or Tiles()
        _check(request, vocabulary, self.tiles)
        if encoder_decoder and request.heal_prefix:
            raise BadRequest("This model does not continue its prompt. Send no heal prefix.")
        self.tokens = list(request.token_ids.ids) or vocabulary.frame([])
        self.num_prompt_tokens = len(self.tokens)
        # An encoder and a decoder each have a context of their own.
        self._most_tokens = context_size + (self.num_prompt_tokens if encoder_decoder else 0)
        if self.num_prompt_tokens > min(context_size, self._most_tokens - 1):
            raise BadRequest(
                f"The prompt has {self.num_prompt_tokens} tokens, which leaves no room for a "
                f"reply in a context of {context_size}. Shorten it, or raise context_size.",
                keys=["context_size"],
            )
        self.serial = request.caller.serial
        self.owner = owner_of(request.caller)
        self.num_cached_tokens: int | None = None  # set when it first runs
        self.timing = Timing()
        self.unsent: deque[pb.Token] = deque()
        self.outcome: pb.FinishReason.ValueType | WorkerError | None = None
        self.cancelled = False
        self.num_draws = 0
        self._request = request
        self._vocabulary = vocabulary
        self._end_tokens = list(request.end_tokens)
        self._sampler = Sampler(request.sampling, request.resume.sampler_state)
        self._constraint = constraint
        for token in request.resume.ids:
            self._accept(token)
        self.outcome = self._reason_to_finish()
        self._owes_forced = False  # the grammar was too slow to say whether any token is forced
        if constraint and not self.over:
            constraint.wait()
        self._append_forced()

    @property
    def num_reply_tokens(self) -> int:
        return len(self.tokens) - self.num_prompt_tokens

    @property
    def num_tokens_left(self) -> int:
        left = self._most_tokens - len(self.tokens)
        if self._request.HasField("max_tokens"):
            return min(left, self._request.max_tokens - self._num_counted_tokens)
        return left

    @property
    def _num_counted_tokens(self) -> int:
        """A first token that only puts the heal prefix back belongs to the prompt."""
        prefix, count = self._request.heal_prefix, self.num_reply_tokens
        if prefix and count:
            return count - (self._vocabulary.pieces[self.tokens[self.num_prompt_tokens]] == prefix)
        return count

    @property
    def over(self) -> bool:
        return self.cancelled or self.outcome is not None

    def is_ready(self, *, patiently: bool = False) -> bool:
        """If not, its grammar is still at work, and `advance` would wait for that."""
        constraint = self._constraint
        return constraint is None or self.over or constraint.is_ready(patiently=patiently)

    def advance(self, logits: Logits) -> None:
        """Add the token that follows from these logits, which it overwrites.

        A failure becomes this request's outcome, so that the rest of the batch goes on.
        """
        self.num_draws += 1
        self.timing.note_draw()
        try:
            num_tokens = len(self.tokens)
            if self._owes_forced and self._constraint:
                self._constraint.wait()
                self._append_forced()
            if len(self.tokens) == num_tokens:
                self._send(self._next_token(logits))
                self._append_forced()
        except WorkerError as error:
            self.outcome = error

    def _send(self, token: pb.Token) -> None:
        self.unsent.append(token)
        self.outcome = self._reason_to_finish()

    def _append_forced(self) -> None:
        """Tokens that leave no choice need no draw, so the model reads them all in one step."""
        if self._constraint is None or not self._grammar_has_answered(self._constraint):
            return
        if self._request.HasField("top_logprobs"):
            return
        for forced in self._constraint.forced_tokens():
            if self._sampler.suppresses(forced):
                break  # a draw may find another way to spell it
            if not self.over:
                self._send(self._take(forced))
        is_complete = self._grammar_has_answered(self._constraint) and self._constraint.complete
        if is_complete and self._end_tokens:
            self._send(self._take(self._end_tokens[0]))

    def _grammar_has_answered(self, constraint: Constraint) -> bool:
        self._owes_forced = not self.is_ready(patiently=constraint.is_quick)
        return not (self.over or self._owes_forced)

    def _take(self, token: int) -> pb.Token:
        self._accept(token)
        piece = self._vocabulary.pieces[token]
        return pb.Token(id=token, piece=piece, sampler_state=self._sampler.state)

    def _next_token(self, logits: Logits) -> pb.Token:
        logprobs = _log_softmax(logits) if self._request.HasField("top_logprobs") else None
        self._sampler.adjust(logits, self.tokens)
        self._rule_out(logits)
        self._sampler.suppress(logits)
        if self._request.infill_sampler and self._request.sampling.temperature:
            keep_confident(logits, self._vocabulary.pieces, self._end_tokens)
        chosen = self._sampler.draw(logits)
        token, pieces = self._take(chosen), self._vocabulary.pieces
        if logprobs is not None:
            token.logprob = logprobs[chosen]
            count = self._request.top_logprobs
            for rival in likeliest(logprobs, count).tolist() if count else ():
                token.top.add(id=rival, piece=pieces[rival], logprob=logprobs[rival])
        return token

    def _rule_out(self, logits: Logits) -> None:
        if self._constraint:
            self._constraint.rule_out(logits)
        must_end = self._constraint and self._constraint.complete
        if self._request.sampling.ignore_eos and not must_end:
            logits[self._end_tokens] = -np.inf
        # A constraint begins with the prefix, which it may spell with several tokens.
        if self._request.heal_prefix and not (self.num_reply_tokens or self._constraint):
            allowed = self._vocabulary.starting_with(self._request.heal_prefix)
            scores = logits[allowed]
            logits.fill(-np.inf)
            logits[allowed] = scores

    def _accept(self, token: int) -> None:
        self.tokens.append(token)
        self._sampler.accept(token)
        if self._constraint:
            self._constraint.accept(token)

    def _reason_to_finish(self) -> pb.FinishReason.ValueType | None:
        request = self._request
        if self.num_reply_tokens and self.tokens[-1] in self._end_tokens:
            return pb.FINISH_REASON_END_TOKEN
        if request.HasField("max_tokens") and self._num_counted_tokens >= request.max_tokens:
            return pb.FINISH_REASON_MAX_TOKENS
        if len(self.tokens) >= self._most_tokens:
            return pb.FINISH_REASON_CONTEXT_FULL
        return None


def pause_unless_ready(running: Collection[Generation]) -> None:
    """Keeps an engine from spinning while all of its requests wait for their grammars."""
    if running and not any(generation.is_ready() for generation in running):
        next(iter(running)).is_ready(patiently=True)


def _check(request: pb.GenerateRequest, vocabulary: Vocabulary, tiles: Tiles) -> None:
    if request.WhichOneof("prompt") != "token_ids":
        raise BadRequest("This worker takes its prompt as token ids. Call Tokenize first.")
    start = 0
    for tile in tiles.unread(0):
        vocabulary.check(request.token_ids.ids[start : tile.start], "The prompt")
        start = tile.end
    vocabulary.check(request.token_ids.ids[start:], "The prompt")
    vocabulary.check(request.resume.ids, "The resumed reply")
    vocabulary.check(request.end_tokens, "end_tokens")
    vocabulary.check(request.sampling.logit_bias, "logit_bias")
    vocabulary.check(request.sampling.suppress_tokens, "suppress_tokens")
    if request.heal_prefix and not len(vocabulary.starting_with(request.heal_prefix)):
        raise BadRequest(f"No token starts with the heal prefix {request.heal_prefix!r}.")


def _log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
