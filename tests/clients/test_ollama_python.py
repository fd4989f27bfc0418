"""Ollama's client for Python, which validates each reply, and langchain-ollama on top of it."""

import functools
import operator

import ollama
import pytest

from tests.clients.agent import ANSWER, CITY, PARIS, QUESTION, RESULT, THOUGHT, City
from tests.support.models.tiny_bert import WIDTH, write_tiny_bert


@pytest.fixture
def client(server):
    with ollama.Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def embedder(server):
    return server.add_model(write_tiny_bert(server.folder / "ollamas-bert.gguf").name)


def weather(city: str):
    """Tells the weather.

    Args:
        city: Where.
    """


def test_a_tool_loop_as_home_assistant_runs_it(client, agent):
    settings = {"tools": [weather], "keep_alive": "-1s", "options": {"num_ctx": 8192}}

    first = client.chat(agent, [QUESTION], **settings).message
    messages = [QUESTION, first, {"role": "tool", "content": RESULT}]
    frames = list(client.chat(agent, messages, **settings, stream=True))

    assert (first.thinking, first.tool_calls[0].function.arguments) == (THOUGHT, PARIS)
    assert "".join(frame.message.content for frame in frames) == ANSWER
    assert (frames[-1].done_reason, frames[-1].eval_count) == ("stop", 3)


def test_generate_lists_and_errors(client, talker):
    reply = client.generate(talker, "Count", logprobs=True)
    name = f"{talker}:latest"

    assert reply.response == "".join(entry.token for entry in reply.logprobs[:3])
    assert name in [entry.model for entry in client.list().models]
    assert {entry.name: entry.context_length for entry in client.ps().models}[name] == 512
    assert client.show(talker).modelinfo["general.architecture"] == "llama"
    with pytest.raises(ollama.ResponseError, match="not found") as caught:
        next(client.generate("absent", "Count", stream=True))
    assert caught.value.status_code == 404


@pytest.mark.slow
def test_embeddings(client, embedder):
    assert [*map(len, client.embed(embedder, ["a", "b"]).embeddings)] == [WIDTH] * 2
    assert len(client.embeddings(embedder, "a").embedding) == WIDTH


@pytest.mark.slow
def test_langchain_runs_a_tool_loop(server, agent):
    from langchain_ollama import ChatOllama

    model = ChatOllama(
        model=agent, base_url=server.url, reasoning=True, validate_model_on_init=True
    )
    model = model.bind_tools([{"name": "weather", "parameters": CITY}])

    first = functools.reduce(operator.add, model.stream([QUESTION]))
    (call,) = first.tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": RESULT}

    assert (call["name"], call["args"]) == ("weather", PARIS)
    assert first.additional_kwargs["reasoning_content"] == THOUGHT
    assert model.invoke([QUESTION, first, result]).text == ANSWER


@pytest.mark.slow
def test_langchain_chats_completes_and_embeds(server, talker, embedder):
    from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM

    model = ChatOllama(model=talker, base_url=server.url)
    reply = model.invoke("Count")
    vectors = OllamaEmbeddings(model=embedder, base_url=server.url).embed_documents(["a", "b"])

    assert (reply.text, reply.usage_metadata["output_tokens"]) == ("One, two, three.", 4)
    assert model.with_structured_output(City).invoke("Where?") == City(city="Paris")
    assert OllamaLLM(model=talker, base_url=server.url).invoke("Count") == reply.text
    assert [*map(len, vectors)] == [WIDTH] * 2
