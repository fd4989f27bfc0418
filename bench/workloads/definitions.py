"""What the servers are asked to do. Each measure returns one figure for one round."""

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from bench.errors import BenchError
from bench.harness.replies import Json, read_response
from bench.harness.servers import CACHE_TOKENS, Server
from bench.report.figures import longest_gap, replies_per_second, tokens_per_second
from bench.report.limits import Demand
from bench.workloads.texts import Texts

SAMPLING = {"top_k": 40, "top_p": 0.95, "min_p": 0}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
GREEDY_TO_ITS_END = {"temperature": 0, "ignore_eos": False}
DEEP_TOKENS = 4000
TEMPLATE_TOKENS = 30  # what SmolLM2's template adds to a conversation with no system message

# Every field is bounded, so that even a small model comes to the end.
PERSON_FIELDS: Json = {
    "first_name": {"type": "string", "maxLength": 16},
    "last_name": {"type": "string", "maxLength": 16},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "occupation": {"type": "string", "maxLength": 24},
    "home_town": {"type": "string", "maxLength": 16},
    "number_of_children": {"type": "integer", "minimum": 0, "maximum": 9},
    "is_retired": {"type": "boolean"},
    "marital_status": {"enum": ["single", "married", "widowed", "unknown"]},
    "known_for": {"type": "string", "maxLength": 40},
    "reputation": {"enum": ["good", "mixed", "poor"]},
}
PERSON = {
    "type": "object",
    "properties": PERSON_FIELDS,
    "required": list(PERSON_FIELDS),
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Round:
    texts: Texts
    scale: float

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def at_most(self, amount: int) -> int:
        """For a size that defines its workload: a trial run shrinks it, and nothing grows it."""
        return min(amount, self.scaled(amount))

    def request(self, messages: list[Json], num_tokens: int, **fields: object) -> Json:
        """End tokens are ignored unless `fields` says otherwise, so all servers do equal work."""
        body = {"messages": messages, "max_tokens": num_tokens, "ignore_eos": True}
        sampling = SAMPLING | {"temperature": 0.7, "seed": self.texts.sampling_seed()}
        return {**body, **sampling, **fields}

    def prose(self, num_tokens: int) -> Json:
        return self.request([_user(self.texts.writing_task())], num_tokens, **STREAMED)


Measure = Callable[[Server, Round], Awaitable[float]]


async def one_stream(server: Server, work: Round) -> float:
    bodies = [work.prose(work.at_most(128)) for _ in range(work.scaled(2))]
    return tokens_per_second(await server.client.chat_in_turn(bodies))


async def new_prompt(server: Server, work: Round) -> float:
    passage = work.texts.passage(work.at_most(2000) - work.at_most(TEMPLATE_TOKENS))
    reply = await server.client.chat(work.request([_user(passage)], 1))
    return reply.prompt_tokens / (reply.ended_at - reply.sent_at)


async def deep_stream(server: Server, work: Round) -> float:
    """Timed from the first token. Every round has the same passage, so it is read only once."""
    system = {"role": "system", "content": Texts("deep").passage(work.at_most(DEEP_TOKENS))}
    chat = [system, _user(work.texts.writing_task())]
    reply = await server.client.chat(work.request(chat, max(4, work.at_most(64)), **STREAMED))
    if not reply.text_times:
        raise BenchError("the reply has no text")
    return (reply.completion_tokens - 1) / (reply.ended_at - reply.text_times[0])


async def many_streams(num_clients: int, server: Server, work: Round) -> float:
    bodies = [work.prose(work.scaled(80)) for _ in range(num_clients)]
    return tokens_per_second(await server.client.chat_at_once(bodies))


async def shared_prompt(server: Server, work: Round) -> float:
    system = {"role": "system", "content": work.texts.passage(work.at_most(900))}
    chats = [[system, _user(work.texts.question())] for _ in range(8)]
    bodies = [work.request(chat, work.at_most(16)) for chat in chats]
    return replies_per_second(await server.client.chat_at_once(bodies))


async def second_turns(server: Server, work: Round) -> float:
    num_tokens, passage_tokens = work.at_most(16), work.at_most(300 - TEMPLATE_TOKENS - 16)
    chats = [[_user(work.texts.passage(passage_tokens))] for _ in range(work.at_most(10))]
    firsts = await server.client.chat_in_turn([work.request(chat, num_tokens) for chat in chats])
    for chat, first in zip(chats, firsts, strict=True):
        chat += [{"role": "assistant", "content": first.text}, _user(work.texts.question())]
    bodies = [work.request(chat, num_tokens) for chat in chats]
    return replies_per_second(await server.client.chat_in_turn(bodies))


async def code_edit(server: Server, work: Round) -> float:
    chats = [[_user(work.texts.code_edit())] for _ in range(work.scaled(3))]
    fields = GREEDY_TO_ITS_END | STREAMED
    bodies = [work.request(chat, work.at_most(112), **fields) for chat in chats]
    return tokens_per_second(await server.client.chat_in_turn(bodies))


async def json_schema(server: Server, work: Round) -> float:
    schema = {"name": "person", "strict": True, "schema": PERSON}
    fields = GREEDY_TO_ITS_END | {"response_format": {"type": "json_schema", "json_schema": schema}}
    chats = [[_user(work.texts.person())] for _ in range(work.scaled(2))]
    replies = await server.client.chat_in_turn([work.request(c, 512, **fields) for c in chats])
    for reply in replies:
        if not _has_fields(reply.text, PERSON_FIELDS):
            raise BenchError(f"the reply does not fill the schema: {reply.text[:100]!r}")
    return replies_per_second(replies)


async def first_token(server: Server, work: Round) -> float:
    reply = await server.client.chat(work.prose(4))
    if not reply.text_times:
        raise BenchError("the reply has no text")
    return 1000 * (server.loading_seconds + reply.text_times[0] - reply.sent_at)


async def stream_gap(server: Server, work: Round) -> float:
    long_prompt = work.request([_user(work.texts.passage(work.at_most(2000)))], 1)
    async with server.client.chatting(work.prose(4000)) as stream:
        await stream.flowing_or_closed.wait()
        start = time.perf_counter()
        reply = await server.client.chat(long_prompt)
        ended_early = stream.closed.is_set()
    times = [arrived for arrived, _ in read_response(stream.pieces).texts()]
    if ended_early or not times or times[0] > start:
        raise BenchError("the stream did not run for as long as the long prompt took")
    return 1000 * longest_gap(times, start, reply.ended_at)


async def fill_cache(server: Server, work: Round) -> None:
    num_tokens = 0
    while num_tokens < work.at_most(CACHE_TOKENS):
        reply = await server.client.chat(work.request([_user(work.texts.passage(1000))], 1))
        num_tokens += reply.prompt_tokens - TEMPLATE_TOKENS


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


def _has_fields(text: str, fields: Json) -> bool:
    try:
        record = json.loads(text)
    except ValueError:
        return False
    return isinstance(record, dict) and record.keys() == fields.keys()


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    unit: str
    measure: Measure
    target: float | None
    floor: float | None = None  # a lesser target, reported where the real one is missed
    optional: bool = False
    cold: bool = False  # every round gets a new process, and there is no warm-up on it
    prepare: Callable[[Server, Round], Awaitable[None]] | None = None  # on Podium, once
    against_itself: tuple[str, Measure] | None = None  # a second Podium stands in for the peer
    demand: Demand | None = None

    @property
    def lower_is_better(self) -> bool:
        return self.unit == "ms"


eight_streams = partial(many_streams, 8)

WORKLOADS = (
    Workload(
        "one-stream", "One client, fresh prose", "tokens/s", one_stream, 1.25, demand=Demand(1, 1)
    ),
    Workload(
        "new-prompt", "A new 2,000-token prompt", "tokens/s", new_prompt, 2.0, demand=Demand(0, 1)
    ),
    Workload(
        "deep-stream",
        "One client, 4,000 tokens deep",
        "tokens/s",
        deep_stream,
        1.7,
        demand=Demand(1, 1, DEEP_TOKENS),
    ),
    Workload(
        "eight-streams",
        "Eight clients, fresh prose",
        "tokens/s",
        eight_streams,
        2.0,
        demand=Demand(1 / 8, 1.4),  # a reply of 80 tokens has some 32 of new prompt
    ),
    Workload(
        "shared-prompt",
        "Eight clients, one new 900-token prompt",
        "requests/s",
        shared_prompt,
        6.0,
        demand=Demand(16 / 8, 900 / 8 + 40),
    ),
    Workload(
        "conversations",
        "Ten conversations, second turns",
        "turns/s",
        second_turns,
        1.7,
        demand=Demand(16, 40),
    ),
    Workload(
        "code-edit",
        "A small change to quoted code",
        "tokens/s",
        code_edit,
        1.6,
        demand=Demand(1, 2),
    ),
    Workload("json-schema", "Filling a 10-field JSON schema", "replies/s", json_schema, 1.3),
    Workload("cold-start", "First token of an unloaded model", "ms", first_token, 0.9, cold=True),
    Workload(
        "many-clients",
        "64 clients against eight",
        "tokens/s",
        partial(many_streams, 64),
        1.0,
        optional=True,
        against_itself=("Podium, eight clients", eight_streams),
    ),
    Workload(
        "full-cache",
        "One client, full cache against empty",
        "tokens/s",
        one_stream,
        1.0,
        floor=0.95,
        optional=True,
        prepare=fill_cache,
        against_itself=("Podium, empty cache", one_stream),
    ),
    Workload(
        "stream-gap",
        "Longest gap during a 2,000-token prompt",
        "ms",
        stream_gap,
        None,
        optional=True,
    ),
)
