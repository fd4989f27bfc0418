"""The official client against the real 135M model."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def test_a_real_answer_whole_and_streamed(server, smollm):
    ask = {"model": smollm, "messages": QUESTION, "max_tokens": 7}

    whole = server.openai.chat.completions.create(**ask)
    stream = server.openai.chat.completions.create(**ask, stream=True)

    assert whole.choices[0].message.content == "The capital of France is Paris."
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == (
        whole.choices[0].message.content
    )


def test_the_model_ends_its_turn_by_itself(server, smollm):
    answer = server.chat(smollm, [{"role": "user", "content": "Hi"}], max_tokens=100)

    assert (answer.finish_reason, answer.warnings) == ("stop", [])
    assert answer.text.startswith("Hello")
    assert "<|" not in answer.text


def test_a_trailing_space_does_not_derail_a_completion(server, smollm):
    ask = {"model": smollm, "max_tokens": 1}

    healed = server.openai.completions.create(**ask, prompt="The capital of France is ")

    assert healed.choices[0].text == "Paris"


def test_the_next_turn_reuses_the_cache(server, smollm):
    messages = [{"role": "user", "content": "Name a large animal that lives in the sea."}]
    first = server.openai.chat.completions.create(model=smollm, messages=messages, max_tokens=12)
    messages += [first.choices[0].message, {"role": "user", "content": "Another?"}]

    second = server.openai.chat.completions.create(model=smollm, messages=messages, max_tokens=1)

    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_a_seed_repeats_and_the_choices_of_one_request_differ(server, smollm):
    def stories(seed):
        ask = {"prompt": "Once upon a time", "temperature": 1.5, "max_tokens": 6, "n": 3}
        reply = server.openai.completions.create(model=smollm, seed=seed, **ask)
        return [choice.text for choice in reply.choices]

    stories(0)  # from here on the prompt is cached, so that rounding is the same each time

    assert stories(7) == stories(7) != stories(8)
    assert len(set(stories(7))) == 3


def test_requests_at_once_are_not_mixed(server, smollm):
    prompts = {
        "1, 2, 3, 4,": " 5,",
        "a b c d e": " f g h",
        "Monday, Tuesday,": " Wednesday, Thursday",
    }

    def complete(prompt):
        reply = server.openai.completions.create(model=smollm, prompt=prompt, max_tokens=3)
        return reply.choices[0].text

    with ThreadPoolExecutor(9) as threads:
        assert list(threads.map(complete, [*prompts] * 3)) == [*prompts.values()] * 3


def test_models_and_errors_have_the_clients_types(server, smollm):
    assert smollm in [model.id for model in server.openai.models.list()]
    assert server.openai.models.retrieve(smollm).id == smollm
    with pytest.raises(openai.NotFoundError, match=smollm):
        server.openai.chat.completions.create(model="gpt-4", messages=QUESTION)


def test_a_healed_space_that_comes_back_alone_costs_no_token(server, smollm):
    answer = server.complete(smollm, "1, 2, 3, ", max_tokens=1, logprobs=1)

    assert (answer.text, answer.completion_tokens, answer.logprobs) == ("4", 1, ["4"])
