"""Holds a reply to an llguidance grammar."""

import json
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import llguidance
import numpy as np

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadRequest
from backends.text.candidates import Logits
from backends.text.vocabulary import Vocabulary

# Its verbose errors quote the whole grammar and the parser's state.
LIMITS = llguidance.LLParserLimits(verbose_errors=False)

# A reply's grammar earns processor time with each token, and can save up to the budget.
BUDGET_SECONDS, SECONDS_PER_TOKEN = 3.0, 0.03
PATIENCE_SECONDS = 0.005  # how long a whole batch waits for one grammar

_ORDINARY = ThreadPoolExecutor(16, "grammar")
_COSTLY = ThreadPoolExecutor(1, "costly-grammar")  # however many they are, they take one core


class Grammars:
    """Compiles grammars for one vocabulary. Its first use takes about half a second."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokenizer: llguidance.LLTokenizer | None = None
        self._building = threading.Lock()

    def compile(self, request: pb.GenerateRequest) -> "Constraint":
        self._vocabulary.check(request.end_tokens, "end_tokens")
        with self._building:
            if self._tokenizer is None:
                wrapper = llguidance.TokenizerWrapper(_TokenizerView(self._vocabulary))
                self._tokenizer = llguidance.LLTokenizer(wrapper)
        grammar = _after_prefix(request.heal_prefix, request.constraint)
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0, limits=LIMITS)
        if matcher.is_error():
            raise BadRequest(f"The schema or grammar cannot be used: {matcher.get_error()}")
        return Constraint(matcher, self._tokenizer, request.end_tokens)


class _Continuations(NamedTuple):
    """What the grammar allows after the tokens so far."""

    bitmask: bytes
    forced: list[int]
    may_end: bool
    must_end: bool


class Constraint:
    """The grammar is followed on other threads, so that a slow one holds up only its own reply.

    All that asks about the next token waits for them, except `is_ready`.
    """

    def __init__(
        self,
        matcher: llguidance.LLMatcher,
        tokenizer: llguidance.LLTokenizer,
        end_tokens: Sequence[int],
    ) -> None:
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._own_end = tokenizer.eos_token
        self._end_tokens = list(end_tokens)
        # These are bytes to llguidance, which would let one cut a JSON string short.
        self._textual_ends = [end for end in end_tokens if not tokenizer.is_special_token(end)]
        self._unconsumed: list[int] = []
        self._work: Future[_Continuations] | None = None
        self._seconds_left = BUDGET_SECONDS
        self._usual_seconds = 0.0  # for one token

    @property
    def is_quick(self) -> bool:
        """Whether it is worth a batch's while to wait for it."""
        return self._usual_seconds < PATIENCE_SECONDS

    def is_ready(self, *, patiently: bool = False) -> bool:
        """Whether the next token's answers are there, at once or after a moment."""
        work = self._start()
        if patiently:
            with suppress(TimeoutError):
                work.exception(PATIENCE_SECONDS)
        return work.done()

    def wait(self) -> None:
        """Until it is ready. Raises if the grammar has failed."""
        self._start().result()

    @property
    def complete(self) -> bool:
        """Nothing but an end token may follow."""
        return self._start().result().must_end

    def rule_out(self, logits: Logits) -> None:
        following = self._start().result()
        bits = np.frombuffer(following.bitmask, np.uint8)
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").view(bool)
        allowed[[self._own_end, *self._textual_ends]] = False
        if following.may_end:
            allowed[self._end_tokens] = True
        np.putmask(logits, ~allowed, -np.inf)

    def accept(self, token: int) -> None:
        if token not in self._end_tokens:
            if self._work:
                self._work.result()
            self._unconsumed.append(token)
            self._work = None

    def forced_tokens(self) -> list[int]:
        """What must come next whatever the model thinks, as its tokenizer would spell it."""
        forced = self._start().result().forced
        return [] if any(token in self._textual_ends for token in forced) else forced

    def _start(self) -> Future[_Continuations]:
        if self._work is None:
            tokens, self._unconsumed = self._unconsumed, []
            is_costly = self._seconds_left < BUDGET_SECONDS * 0.75
            self._work = (_COSTLY if is_costly else _ORDINARY).submit(self._follow, tokens)
        return self._work

    def _follow(self, tokens: list[int]) -> _Continuations:
        matcher, started = self._matcher, time.thread_time()
        self._consume(tokens)
        # The mask reuses the forced tokens. Only it drops the GIL, so it leads if they are slow.
        if self.is_quick:
            forced, bitmask = matcher.compute_ff_tokens(), matcher.compute_bitmask()
        else:
            bitmask, forced = matcher.compute_bitmask(), matcher.compute_ff_tokens()
        following = _Continuations(bitmask, forced, matcher.is_accepting(), matcher.is_stopped())
        if matcher.is_error():
            raise BadRequest(
                f"The schema or grammar could not be followed: {matcher.get_error()}. Simplify it."
            )
        self._charge(time.thread_time() - started, len(tokens))
        return following

    def _consume(self, tokens: list[int]) -> None:
        is_slow = not self.is_quick
        for token in tokens:
            if is_slow:
                # llguidance drops the GIL here only for a batch, so a spare matcher makes it one.
                spare = llguidance.LLMatcher(self._tokenizer, 'start: ""', log_level=0)
                _batch_executor().consume_token_par([(self._matcher, token), (spare, token)])
            else:
                started = time.thread_time()
                self._matcher.consume_token(token)
                is_slow = time.thread_time() - started > PATIENCE_SECONDS

    def _charge(self, seconds: float, num_tokens: int) -> None:
        self._usual_seconds += (seconds - self._usual_seconds) / 8
        left = self._seconds_left + num_tokens * SECONDS_PER_TOKEN - seconds
        self._seconds_left = min(left, BUDGET_SECONDS)
        if left < 0:
            raise BadRequest(
                "The schema or grammar is too costly to follow: it has used up its budget of "
                f"{SECONDS_PER_TOKEN * 1000:.0f} ms of processor time for each token, and "
                f"{BUDGET_SECONDS:.0f} s besides. Simplify it, above all where its rules can match "
                "one text in several ways."
            )


@cache
def _batch_executor() -> llguidance.LLExecutor:
    return llguidance.LLExecutor(num_threads=1)


class _TokenizerView:
    """A vocabulary as llguidance wants it. Control tokens, and only they, are special."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        facts = vocabulary.facts
        self._vocabulary = vocabulary
        self.tokens = vocabulary.pieces
        self.special_token_ids = [token.id for token in facts.special_tokens if token.control]
        self.eos_token_id = facts.eos

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.encode_continuation(text.decode())


def _after_prefix(prefix: bytes, grammar: str) -> str:
    """The grammar with the healed end of the prompt in front of it."""
    if not prefix:
        return grammar
    try:
        first, *rest = json.loads(grammar)["grammars"]
    except (ValueError, KeyError, TypeError):
        first, rest = {"lark_grammar": grammar}, []
    first = {"name": "after_prefix"} | first
    literal = json.dumps(prefix.decode(errors="replace"))
    opening = {"lark_grammar": f"start: {literal} @{first['name']}"}
    return json.dumps({"grammars": [opening, first, *rest]})
