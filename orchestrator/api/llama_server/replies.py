"""The event stream in llama-server's words, piece by piece or collected."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from orchestrator.api.common.replies import Events, token_json
from orchestrator.api.common.timings import timings_json
from orchestrator.api.http.bodies import Json
from orchestrator.api.http.encoding import EncodedArray
from orchestrator.api.http.responses import server_sent
from orchestrator.api.llama_server.requests import LlamaServerBody
from orchestrator.events import (
    ChoiceEnded,
    Ended,
    Event,
    FinishReason,
    Logprob,
    SampledToken,
    Started,
    Text,
)
from orchestrator.notice import NoticeCode
from orchestrator.request import Request

CHANCES = "completion_probabilities"
NO_SLOT = -1  # which slot a request gets is the worker's own business
CUTS = (NoticeCode.PROMPT_CUT, NoticeCode.CONTEXT_FULL)
ABOUT_THE_TEXT = (NoticeCode.EMPTY_REPLY, NoticeCode.CHARACTER_CUT, NoticeCode.MARKER_DROPPED)


@dataclass
class _Collected:
    texts: list[str] = field(default_factory=list)
    chances: EncodedArray = field(default_factory=EncodedArray)


class ResultWriter:
    def __init__(self, body: LlamaServerBody, request: Request) -> None:
        self._body = body
        self._request = request
        self._started = Started(0)
        self._choices: list[_Collected] = []
        self._ends: dict[int, ChoiceEnded] = {}

    async def whole(self, stream: Events) -> Json | list[Json]:
        """Several choices make a list."""
        results: list[Json] = []
        async with aclosing(stream):
            async for events in stream:
                results += [result for event in events for result in self._take(event)]
        return results[0] if len(results) == 1 else results

    async def chunks(self, stream: Events) -> AsyncGenerator[bytes]:
        """No [DONE] follows: a choice's last result has `stop`."""
        async with aclosing(stream):
            async for events in stream:
                results = (result for event in events for result in self._take(event))
                yield b"".join(map(server_sent, _with_chances(results)))

    def _take(self, event: Event) -> Iterator[Json]:
        match event:
            case Started():
                self._started = event
                self._choices = [_Collected() for _ in range(event.num_choices)]
            case Text() if not self._body.reads_only:
                self._choices[event.choice].texts.append(event.text)
                if self._body.stream:
                    yield _partial(event.choice, event.text)
            case Logprob() if self._body.stream and not self._body.reads_only:
                chances = [_chance_json(event.chance)]
                yield _partial(event.choice, "") | {CHANCES: chances}
            case Logprob() if not self._body.reads_only:
                self._choices[event.choice].chances.append(_chance_json(event.chance))
            case ChoiceEnded():
                self._ends[event.choice] = event
            case Ended():
                yield from (self._final(index, event) for index in range(len(self._choices)))

    def _final(self, index: int, ended: Ended) -> Json:
        body, choice, end = self._body, self._choices[index], self._ends[index]
        text, stop_type = "".join(choice.texts), self._stop_type(end)
        prompt, num_prompt_tokens = self._started.prompts[index // self._request.choices_per_prompt]
        notices = [
            notice
            for notice in ended.notices
            if not (body.reads_only and notice.code in ABOUT_THE_TEXT)
        ]
        result = _partial(index, "" if body.stream else text) | {
            "stop": True,
            "model": self._request.model,
            "prompt": prompt,
            "generation_settings": settings_json(self._started.settings),
            "tokens_predicted": 0 if body.reads_only else end.num_tokens,
            "tokens_evaluated": num_prompt_tokens or ended.usage.prompt_tokens,
            "tokens_cached": ended.usage.cached_tokens,
            "has_new_line": "\n" in text,
            "truncated": any(notice.code in CUTS for notice in notices),
            "stop_type": stop_type,
            "stopping_word": end.stopped_by if stop_type == "word" else "",
            "timings": timings_json(ended),
        }
        if choice.chances.encoded:
            result[CHANCES] = choice.chances
        if not body.response_fields:
            return result | {"warnings": notices}
        return _selected(result, body.response_fields) | ({"warnings": notices} if notices else {})

    def _stop_type(self, end: ChoiceEnded) -> str:
        if end.reason is FinishReason.LENGTH or self._body.reads_only:
            return "limit"
        return "word" if end.stopped_by in self._request.stop else "eos"


def settings_json(settings: Mapping[str, object]) -> Json:
    """The biases are left out, as each choice would repeat thousands of them."""
    bulky = ("logit_bias", "suppress_tokens")
    shown = {name: value for name, value in settings.items() if name not in bulky}
    return shown | {"n_predict": settings.get("max_tokens") or -1}


def _partial(index: int, text: str) -> Json:
    return {"index": index, "content": text, "tokens": [], "id_slot": NO_SLOT, "stop": False}


def _with_chances(results: Iterable[Json]) -> list[Json]:
    """Puts a token's probabilities beside its text, which is where SillyTavern reads them."""
    joined: list[Json] = []
    for result in results:
        last = joined[-1] if joined else {}
        if CHANCES in result and last.get("index") == result.get("index") and CHANCES not in last:
            last[CHANCES] = result[CHANCES]
        else:
            joined.append(result)
    return joined


def _chance_json(token: SampledToken) -> Json:
    top = [{"id": other.id, **token_json(other)} for other in token.top]
    return {"id": token.id, **token_json(token), "top_logprobs": top}


def _selected(result: Json, paths: list[str]) -> Json:
    """`timings/prompt_n` names a field inside another. What is not there is left out."""
    selected = {}
    for path in paths:
        value: object = result
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            selected[path] = value
    return selected
