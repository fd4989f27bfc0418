"""Compares replies given under stress with those that the same server gave alone.

A batch of another shape may sum in another order, so a greedy reply may take the other of two
tokens that were all but tied. Both replies' logprobs have to show that tie. What follows it has no
counterpart, and is only counted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from bench.errors import BenchError
from bench.harness.client import Client
from bench.harness.replies import Json, Piece, read_response
from bench.workloads.texts import Texts

# Q8_0 rounds each layer's input to 8 bits, which magnifies a difference in the last bit of a sum.
# With no kill, reading a text as a prompt and not token by token moves a gap by up to 0.4.
TIE_NATS = 0.5
NUM_TASKS = 12
LENGTHS = (8, 16, 12)  # unequal, so that replies are at different stages
PROSE = "root ::= [a-zA-Z ,.]*"
GREEDY_STREAM: Json = {
    "temperature": 0,
    "ignore_eos": True,
    "logprobs": True,
    "top_logprobs": 10,
    "stream": True,
    "stream_options": {"include_usage": True},
}


@dataclass(frozen=True)
class Step:
    token: bytes
    logprobs: dict[bytes, float]  # of it and its rivals

    def lead_over(self, rival: bytes) -> float:
        return abs(self.logprobs[self.token] - self.logprobs.get(rival, -math.inf))


@dataclass(frozen=True)
class Answer:
    text: str
    steps: list[Step]
    resumed: bool = False

    @classmethod
    def read(cls, pieces: Sequence[Piece]) -> Self:
        response = read_response(pieces)
        messages = [message for _, message in response.messages()]
        if not response.whole_body().endswith(b"data: [DONE]\n\n"):
            raise BenchError("the stream stopped before its end")
        steps = [
            Step(
                bytes(entry["bytes"]),
                {bytes(one["bytes"]): one["logprob"] for one in (*entry["top_logprobs"], entry)},
            )
            for message in messages
            for choice in message["choices"]
            if choice["logprobs"]
            for entry in choice["logprobs"]["content"]
        ]
        resumed = any(warning["code"] == "worker_restarted" for warning in messages[-1]["warnings"])
        return cls("".join(text for _, text in response.texts()), steps, resumed)


@dataclass(frozen=True)
class Task:
    body: Json
    expected: Answer


@dataclass
class Tally:
    exact: int = 0
    resumed: int = 0
    ties: list[float] = field(default_factory=list)  # how far apart the two tokens were
    faults: list[str] = field(default_factory=list)

    @property
    def total(self) -> int:
        return self.exact + len(self.ties) + len(self.faults)

    def judge(self, task: Task, pieces: Sequence[Piece]) -> None:
        try:
            answer = Answer.read(pieces)
            self.resumed += answer.resumed
            tie = tie_between(task.expected, answer)
        except BenchError as error:
            self.faults.append(str(error))
            return
        if tie is None:
            self.exact += 1
        else:
            self.ties.append(tie)

    def __str__(self) -> str:
        widest = f" (at most {max(self.ties):.3f} nats apart)" if self.ties else ""
        return (
            f"{self.exact} exact, {len(self.ties)} parted at a tie{widest}, "
            f"{len(self.faults)} lost or altered"
        )


def tie_between(expected: Answer, answer: Answer) -> float | None:
    """None if they are the same. Raises if rounding does not explain the difference."""
    if len(answer.steps) != len(expected.steps):
        raise BenchError(f"{len(answer.steps)} tokens came, of {len(expected.steps)}")
    for old, new in zip(expected.steps, answer.steps, strict=True):
        if old.token != new.token:
            gap = max(old.lead_over(new.token), new.lead_over(old.token))
            if gap > TIE_NATS:
                raise BenchError(
                    f"{expected.text!r} became {answer.text!r}, although {old.token!r} and "
                    f"{new.token!r} were {gap:.3f} nats apart"
                )
            return gap
    if answer.text != expected.text:
        raise BenchError(f"{expected.text!r} became {answer.text!r}, with the same tokens")
    return None


async def record(client: Client, body: Json) -> list[Piece]:
    async with client.chatting(body) as recording:
        await recording.closed.wait()
    return recording.pieces


async def answered_alone(client: Client, seed: int) -> list[Task]:
    """Every fourth is held to a grammar."""
    texts, tasks = Texts(str(seed)), []
    for number in range(NUM_TASKS):
        body = GREEDY_STREAM | {
            "messages": [{"role": "user", "content": texts.question()}],
            "max_tokens": LENGTHS[number % len(LENGTHS)],
        }
        if number % 4 == 0:
            body["grammar"] = PROSE
        tasks.append(Task(body, Answer.read(await record(client, body))))
    return tasks
