"""Several workers for one model, on this machine."""

import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from orchestrator.pool.lifecycle.backoff import CRASHES_ALLOWED
from tests.support.remote import replicas_of
from tests.support.server import CHAT, running_server
from tests.support.streams import add_endless, streaming
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path):
    with running_server(tmp_path, "--max-active-backends", "3") as server:
        yield server


def test_each_conversation_comes_back_to_the_replica_that_holds_it(server):
    model = server.add_puppet(["Hi"], {"replicas": 2})
    server.whole("/backend/load", model=model)
    eventually(lambda: len(replicas_of(server, model)) == 2)
    chats = [[{"role": "user", "content": f"{n} " * 100}] for n in range(5)]
    firsts = [server.whole(CHAT, model=model, messages=chat)["usage"] for chat in chats]

    for chat, first in zip(chats, firsts, strict=True):
        chat += [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "And?"}]
        usage = server.whole(CHAT, model=model, messages=chat)["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= first["prompt_tokens"]

    assert sorted(one["generated_tokens"] for one in replicas_of(server, model)) == [8, 12]


def test_replicas_come_with_the_queue_and_go_without_it(server):
    model = add_endless(server, replicas={"min": 1, "max": 2, "queue": 1, "cooldown": 1})

    with ExitStack() as streams:
        for _ in range(3):
            streams.enter_context(streaming(server, model))
        eventually(lambda: len(replicas_of(server, model)) == 2)

    server.wait_for_log("unloaded as fewer replicas are enough")
    assert len(replicas_of(server, model)) == 1


def test_a_dead_replica_is_replaced_unasked_and_an_unloaded_one_is_not(server):
    model, witness = (server.add_puppet(["Hi"], {"replicas": 2}) for _ in range(2))
    server.chat(model)
    eventually(lambda: len(replicas_of(server, model)) == 2)
    dead = replicas_of(server, model)[0]["pid"]

    psutil.Process(dead).kill()

    eventually(lambda: len({one["pid"] for one in replicas_of(server, model)} - {dead}) == 2)
    server.chat(witness)
    server.wait_for_log("No model is unloaded for a further replica")
    server.whole("/backend/shutdown", model=model)
    eventually(lambda: len(replicas_of(server, witness)) == 2)
    assert replicas_of(server, model) == []


def test_a_model_serves_on_while_one_replica_is_left(tmp_path):
    with running_server(tmp_path) as server:
        model = server.add_puppet(["Hi"], {"replicas": CRASHES_ALLOWED + 1})
        server.chat(model)
        eventually(lambda: len(replicas_of(server, model)) == CRASHES_ALLOWED + 1)

        for replica in replicas_of(server, model)[1:]:
            psutil.Process(replica["pid"]).kill()

        server.wait_for_log(f"(?s)(ended by signal.*){{{CRASHES_ALLOWED}}}")
        assert server.chat(model).text == "Hi"


def test_ray_is_not_imported_unless_it_is_asked_for():
    check = "import sys; from orchestrator.cli import main, serving; sys.exit('ray' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
