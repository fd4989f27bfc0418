"""langchain-openai, whose chat model n8n builds on too."""

import functools
import operator

import pytest

from tests.clients.agent import ANSWER, CITY, PARIS, QUESTION, RESULT, City
from tests.support.models.tiny_bert import write_tiny_bert

pytestmark = pytest.mark.slow  # its import alone takes seconds


@pytest.fixture
def connection(server):
    return {"base_url": f"{server.url}/v1", "api_key": "none", "max_retries": 0}


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def chat_model(request, connection):
    from langchain_openai import ChatOpenAI

    return functools.partial(ChatOpenAI, **connection, use_responses_api=request.param)


def test_a_streamed_tool_loop(chat_model, agent):
    model = chat_model(model=agent).bind_tools([{"name": "weather", "parameters": CITY}])

    first = functools.reduce(operator.add, model.stream([QUESTION]))
    (call,) = first.tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": RESULT}
    pieces = [chunk.text for chunk in model.stream([QUESTION, first, result])]

    assert (call["name"], call["args"]) == ("weather", PARIS)
    assert "".join(pieces) == ANSWER


def test_chat_and_structured_output(chat_model, talker):
    model = chat_model(model=talker)

    reply = model.invoke("Count")

    assert (reply.text, reply.usage_metadata["output_tokens"]) == ("One, two, three.", 4)
    assert model.with_structured_output(City).invoke("Where?") == City(city="Paris")


def test_embeddings(server, connection):
    from langchain_openai import OpenAIEmbeddings

    name = server.add_model(write_tiny_bert(server.folder / "bert.gguf").name)
    embeddings = OpenAIEmbeddings(**connection, model=name, check_embedding_ctx_length=False)

    cat, dog = embeddings.embed_documents(["a cat", "the dog"])

    assert embeddings.embed_query("the dog") == pytest.approx(dog, abs=1e-4)
    assert cat != pytest.approx(dog, abs=1e-4)
