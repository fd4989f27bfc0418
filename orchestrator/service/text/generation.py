"""Runs a plan: one Generate call for each choice, on as many workers as it takes."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AsyncExitStack, aclosing
from functools import lru_cache

from backends.protocol import worker_pb2 as pb
from orchestrator.config.provenance import where_item
from orchestrator.errors import WorkerFailed
from orchestrator.events import CacheAccount, Ended, Removal, SampledToken, Started, Usage
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.reply.processor import OutputProcessor, OutputRules
from orchestrator.reply.removals import RemovedText, find_removals
from orchestrator.service.outbox import Emit
from orchestrator.service.text.cache_account.accountant import CacheAccountant
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.profile import ModelProfile
from orchestrator.service.text.schema_check import SchemaCheck
from orchestrator.service.text.timing import ChoiceTimer, side_by_side

log = logging.getLogger("podium.service")

# Told how many tokens have come. If it raises, the reply can go on later, as after a death.
OnTokens = Callable[[int], None]

QUOTE_THE_REPLY = (NoticeCode.MALFORMED_CALL, NoticeCode.SCHEMA_VIOLATED)
TOKENS_PER_TURN = 16  # of the event loop, for a choice that has fallen behind its worker
USAGE_UNKNOWN = Notice(
    NoticeCode.USAGE_UNKNOWN,
    "The backend gave no token counts, so usage counts only the pieces it sent.",
)


class _Choice:
    def __init__(self, index: int, rules: OutputRules, request: pb.GenerateRequest) -> None:
        self.reply = OutputProcessor(index, rules)
        self.request = request  # its `resume` grows with the reply
        self.cached_tokens: int | None = None
        self.timer = ChoiceTimer()
        self.generated = False
        self.finished = pb.Finished()
        self.schema_check: SchemaCheck | None = None
        self.removed: list[RemovedText] = []
        self._buffers = rules.buffers
        self._edits = rules.edits

    @property
    def filled_context(self) -> bool:
        """A stop string in its very last token would still have ended it properly."""
        is_full = self.finished.reason == pb.FINISH_REASON_CONTEXT_FULL
        return is_full and self.reply.stopped_by is None

    async def read(
        self, messages: AsyncGenerator[pb.GenerateReply], emit: Emit, on_tokens: OnTokens
    ) -> None:
        async for message in messages:
            if message.HasField("finished"):
                self.finished = message.finished
                break
            self.timer.note_tokens(message.tokens)
            self.cached_tokens = self.cached_tokens or message.tokens.cached_prompt_tokens
            for count, token in enumerate(message.tokens.tokens, 1):
                if self.reply.stopped_by is None:
                    self._take(token, emit)
                if count % TOKENS_PER_TURN == 0:
                    await asyncio.sleep(0)
            if self.reply.stopped_by is not None and not self._counts_follow(message):
                break
            on_tokens(len(message.tokens.tokens))
        else:
            raise WorkerFailed("The worker ended the reply without a reason. Try again.")
        self.generated = True
        await messages.aclose()

    async def finish(self, emit: Emit) -> None:
        # A regex over the whole reply may take its time, and lets other streams run meanwhile.
        emit(await asyncio.to_thread(self.reply.finish) if self._buffers else self.reply.finish())
        if self.schema_check:
            self.reply.notices += await self.schema_check.notices(self.reply)

    async def find_removals(self) -> None:
        removals = find_removals(self._edits, "".join(self.reply.unedited))
        self.removed = await asyncio.to_thread(list, removals)

    def _counts_follow(self, message: pb.GenerateReply) -> bool:
        """A worker that is given text does the counting, and says so after its end token."""
        ids = [token.id for token in message.tokens.tokens[-1:]]
        return not self.request.HasField("token_ids") and set(ids) <= set(self.request.end_tokens)

    def _take(self, token: pb.Token, emit: Emit) -> None:
        resume = self.request.resume
        resume.ids.append(token.id)
        resume.sampler_state = token.sampler_state
        chance = _chance(token) if self.request.HasField("top_logprobs") else None
        emit(self.reply.feed(token.id, token.piece, chance))


class RequestRunner:
    def __init__(
        self, plan: GenerationPlan, emit: Emit, accountant: CacheAccountant | None = None
    ) -> None:
        self._accountant = accountant
        self._accounts: dict[int, CacheAccount] = {}  # by prompt
        self._plan = plan
        self._emit = emit
        self.has_started = False
        self.explanation: object = None  # for `Started`
        self._choices: list[_Choice] = []
        for prompt in plan.prompts:
            rules = plan.reply_rules(prompt)
            for request in plan.generate_requests(prompt):
                choice = _Choice(len(self._choices), rules, request)
                choice.schema_check = prompt.schema_check
                self._choices.append(choice)

    @property
    def num_tokens(self) -> int:
        return sum(choice.reply.num_tokens for choice in self._choices)

    @property
    def seed(self) -> int:
        """That of the first choice, also if it was drawn at random."""
        return self._choices[0].request.sampling.seed

    async def run_on(self, worker: Worker, on_tokens: OnTokens = lambda count: None) -> None:
        """If the worker dies, call this again with another, and the replies go on."""
        if self.num_tokens and not worker.can(pb.CAPABILITY_RESUME):
            raise WorkerFailed("The worker died, and its backend cannot resume a reply. Try again.")
        async with AsyncExitStack() as stack:
            calls = {}
            for choice in self._choices:
                if not choice.generated:
                    choice.timer.note_call()
                    call = worker.generate(choice.request)
                    calls[choice] = await stack.enter_async_context(aclosing(call))
                    await anext(call)  # accepted, or refused while that can still be a status
            if not self.has_started:
                self.has_started = True
                self._emit([self._started()])
            # Each choice ends by itself when the worker dies, so none is cut off in finishing.
            reads = [self._read(choice, call, on_tokens) for choice, call in calls.items()]
            outcomes = await asyncio.gather(*reads, return_exceptions=True)
        if failure := next(filter(None, outcomes), None):
            raise failure

    def end(self, more: Iterable[Notice]) -> None:
        plan = self._plan
        usage = Usage(
            prompt_tokens=self._num_prompt_tokens(),
            cached_tokens=sum(choice.cached_tokens or 0 for choice in self._firsts()),
            completion_tokens=sum(
                choice.finished.completion_tokens or choice.reply.num_tokens
                for choice in self._choices
            ),
        )
        from_replies = [notice for choice in self._choices for notice in choice.reply.notices]
        cuts = (choice.finished for choice in self._choices if choice.filled_context)
        from_replies[:0] = (_cut_off(finished, plan.profile) for finished in cuts)
        readings = filter(None, (choice.timer.reading for choice in self._choices))
        faults = [warning for reading in readings for warning in reading.warnings]
        uncounted = [] if usage.prompt_tokens else [USAGE_UNKNOWN]
        about_reply = dict.fromkeys([*from_replies, *uncounted, *more])
        notices = dict.fromkeys([*plan.notices, *about_reply])
        for notice in plan.notices:
            _warn_once(plan.profile.model.name, notice.message)
        for notice in about_reply:
            private = notice.code in QUOTE_THE_REPLY and not log.isEnabledFor(logging.DEBUG)
            log.warning(
                "%s: %s", plan.profile.model.name, notice.code if private else notice.message
            )
        # The worker has logged these.
        from_cache = [Notice(NoticeCode.PROMPT_CACHE_FAILED, fault) for fault in faults]
        accounts = tuple(account for _, account in sorted(self._accounts.items()))
        timings = side_by_side([choice.timer.timings for choice in self._choices])
        warnings = (*plan.profile.notices, *notices, *from_cache)
        self._emit([Ended(usage, warnings, timings, accounts, self._exchange(), self._removals())])

    def _removals(self) -> tuple[Removal, ...] | None:
        if not self._plan.request.explains:
            return None
        model = self._plan.profile.model
        return tuple(
            Removal(n, f"{one.key}[{one.index}]", where_item(model, one.key, one.index), one.texts)
            for n, choice in enumerate(self._choices)
            for one in choice.removed
        )

    def _exchange(self) -> tuple[int, ...]:
        """Without the places that pictures take, as their ids mean nothing by themselves."""
        if self._plan.request.earlier_tokens is None:
            return ()
        sent, size = self._choices[0].request, self._plan.profile.facts.vocabulary.size
        ids = (*sent.token_ids.ids, *sent.resume.ids) if sent.token_ids.ids else ()
        return tuple(token for token in ids if token < size)

    def _started(self) -> Started:
        prompts = tuple((prompt.rendered.text, len(prompt.tokens)) for prompt in self._plan.prompts)
        settings = {name: setting.value for name, setting in self._plan.settings.items()}
        num_tokens = self._num_prompt_tokens()
        return Started(len(self._choices), num_tokens, prompts, settings, self.explanation)

    def _firsts(self) -> list[_Choice]:
        """One for each prompt."""
        return self._choices[:: self._plan.request.choices_per_prompt]

    def _num_prompt_tokens(self) -> int:
        ours = sum(len(prompt.tokens) for prompt in self._plan.prompts)
        return ours or sum(choice.finished.prompt_tokens for choice in self._firsts())

    def _account_for(self, choice: _Choice) -> None:
        index, attempt = divmod(self._choices.index(choice), self._plan.request.choices_per_prompt)
        reading = choice.timer.reading
        if self._accountant and reading is not None and not attempt and index not in self._accounts:
            self._accounts[index] = self._accountant.settle(index, reading)

    async def _read(
        self, choice: _Choice, call: AsyncGenerator[pb.GenerateReply], on_tokens: OnTokens
    ) -> None:
        try:
            await choice.read(call, self._emit, on_tokens)
        finally:  # a prompt stays cached also if its reply is cancelled
            self._account_for(choice)
        await choice.finish(self._emit)
        if self._plan.request.explains:
            await choice.find_removals()


def _cut_off(finished: pb.Finished, profile: ModelProfile) -> Notice:
    if cause := finished.backend_limit:
        message = f"{profile.model.where('backend')}: The backend cut the reply off. {cause}"
        return Notice(NoticeCode.BACKEND_LIMIT, message)
    size = profile.facts.context_size
    context = f"the context of {size} tokens" if size else "the context"
    return Notice(
        NoticeCode.CONTEXT_FULL,
        f"The reply was cut off, as it and the prompt filled {context}. Shorten the prompt, or "
        f"raise context_size in {profile.model.where('context_size')}.",
    )


@lru_cache(maxsize=1024)
def _warn_once(model: str, message: str) -> None:
    """For a warning about a request, which an agent would cause again at every step."""
    log.warning("%s: %s", model, message)


def _chance(token: pb.Token) -> SampledToken:
    # JSON has no infinity, and this is what OpenAI sends for an impossible token.
    logprob = max(token.logprob, -9999.0)
    return SampledToken(token.piece, logprob, tuple(map(_chance, token.top)), token.id)
