"""Calls take turns on the job thread. Each step of these takes one tick of their clock."""

import asyncio
from threading import Event

import pytest

from backends.protocol import worker_pb2 as pb
from backends.skeleton.jobs import Jobs
from backends.skeleton.steps import divisible


class Speller:
    """Its steps are the letters of a text. It pauses at a `!` until it is let go."""

    def __init__(self):
        self.done, self.paused, self.let_go = "", Event(), Event()
        self.jobs = Jobs(clock=lambda: len(self.done))

    @divisible
    def embed(self, request, cancelled):
        for index, letter in enumerate(request.texts[0]):
            if index:
                yield
            if letter == "!":
                self.paused.set()
                self.let_go.wait()
            if letter == "?":
                raise ValueError(letter)
            self.done += letter
        return request.texts[0]

    async def start(self, *requests):
        """The first runs up to its pause, and the others arrive meanwhile."""
        tasks = []
        for key, text in requests:
            request = pb.EmbedRequest(texts=[text], caller={"key_name": key})
            tasks.append(asyncio.create_task(self.jobs.run(self.embed, request)))
            await asyncio.to_thread(self.paused.wait)
        return tasks


def spell(*requests, cancel=None):
    async def run():
        tasks = await speller.start(*requests)
        if cancel is not None:
            tasks[cancel].cancel()
            await asyncio.wait([tasks[cancel]])
        speller.let_go.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    speller = Speller()
    return asyncio.run(run()), speller.done


def test_a_short_call_runs_after_the_next_step_of_a_long_one():
    assert spell(("", "a!aaa"), ("", "b")) == (["a!aaa", "b"], "a!baaa")


def test_a_key_with_one_call_gets_half_of_the_steps_beside_one_with_many():
    _, done = spell(("a", "a!"), *[("a", "a" * 10)] * 8, ("b", "b" * 10))

    assert done.index("b") <= 3
    assert done.rindex("b") == pytest.approx(2 + 2 * 10, abs=5)


@pytest.mark.parametrize(("cancel", "done"), [(0, "a!bb"), (1, "a!aaa")])
def test_a_call_whose_client_has_left_takes_no_further_step(cancel, done):
    assert spell(("", "a!aaa"), ("", "bb"), cancel=cancel)[1] == done


def test_a_call_fails_alone():
    (whole, failure), _ = spell(("", "a!aaa"), ("", "b?b"))

    assert (whole, repr(failure)) == ("a!aaa", "ValueError('?')")


def test_a_plain_call_of_a_divisible_method_runs_it_to_its_end():
    assert Speller().embed(pb.EmbedRequest(texts=["abc"]), Event()) == "abc"
