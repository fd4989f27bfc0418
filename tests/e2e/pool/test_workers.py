"""Loading, greedy loading, and what happens when a process or a client goes away."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from backends.llama.memory.huge_pages import KERNEL_SETTING
from tests.support.models.real_models import smollm2_135m_checkpoint
from tests.support.server import CHAT, COMPLETIONS, HELLO, running_server
from tests.support.streams import add_endless, status_of
from tests.support.waiting import eventually


@pytest.fixture
def server(tmp_path):
    with running_server(tmp_path, "--debug") as server:
        yield server


def test_a_worker_starts_on_first_use_and_once(server):
    model = server.add_puppet(["Hi"])
    assert model in server.http.get("/v1/models").text
    assert server.workers() == []

    with ThreadPoolExecutor(5) as threads:
        answers = list(threads.map(server.chat, [model] * 5))

    assert [answer.text for answer in answers] == ["Hi"] * 5
    assert len(server.workers()) == server.log.count("loaded on") == 1


@pytest.mark.slow
def test_a_load_takes_the_worker_in_reserve_and_another_is_started(server):
    eventually(server.worker_processes)
    reserve = server.worker_processes()

    server.chat(server.add_puppet(["Hi"]))

    assert server.workers() == reserve
    eventually(lambda: len(server.worker_processes()) == 2)


@pytest.mark.slow
def test_a_reserve_that_has_died_is_passed_over(server):
    eventually(server.worker_processes)
    (reserve,) = server.worker_processes()
    socket = Path(reserve.cmdline()[-1])
    reserve.kill()
    eventually(lambda: not socket.parent.exists())

    assert server.chat(server.add_puppet(["Hi"])).text == "Hi"


@pytest.mark.slow
@pytest.mark.skipif(
    not KERNEL_SETTING.exists() or "[never]" in KERNEL_SETTING.read_text(),
    reason="needs transparent huge pages",
)
@pytest.mark.parametrize(("config", "mapped"), [({}, False), ({"mmap": True}, True)])
def test_weights_are_copied_into_huge_pages_unless_the_yaml_says(server, config, mapped):
    server.chat(server.add_puppet(["Hi"], config))

    paths = [region.path for region in server.workers()[0].memory_maps()]
    assert any(path.endswith(".gguf") for path in paths) == mapped


@pytest.mark.slow
def test_debug_logs_the_config_the_prompts_the_backend_and_the_workers_output(server):
    server.chat(server.add_puppet(["Hi"], {"stopwords": ["Halt"]}))

    server.wait_for_log("config in force.*Halt")
    server.wait_for_log("before templating.*Hello")
    server.wait_for_log(re.escape(r"after templating: '<|im_start|>user\nHello"))
    server.wait_for_log("trying the llama-cpp backend")
    server.wait_for_log(r"\(llama-cpp\): INFO llama.cpp: ")


@pytest.mark.slow
def test_without_debug_the_log_has_no_prompt(tmp_path):
    with running_server(tmp_path) as server:
        server.chat(server.add_puppet(["Hi"]))

    assert "loaded on llama-cpp" in server.log
    assert "Hello" not in server.log
    assert "llama.cpp: " not in server.log


def test_when_every_backend_fails_each_says_why(server):
    (server.folder / "page.gguf").write_text("<!DOCTYPE html>")
    model = server.add_model("page.gguf")

    response = server.post(CHAT, model=model, messages=HELLO)

    headline, llama, transformers = response.json()["error"]["message"].splitlines()
    assert (response.status_code, response.headers["x-should-retry"]) == (503, "false")
    assert model in headline
    assert re.match("- llama-cpp: .* is a web page.* Download", llama)
    assert transformers.startswith("- transformers: ")
    assert server.workers() == []


@pytest.mark.slow
def test_a_named_backend_is_the_only_one_tried(server):
    missing = server.add_model("missing.gguf", backend="llama")
    unknown = server.add_model("missing.gguf", backend="vllm")

    assert "transformers" not in server.refusal(CHAT, 503, model=missing, messages=HELLO)["message"]
    message = server.refusal(CHAT, 500, model=unknown, messages=HELLO)["message"]
    assert f"{unknown}.yaml:1: '{unknown}' needs backend vllm" in message


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the transformers extra")
def test_a_checkpoint_folder_goes_to_transformers_first(server):
    (server.folder / "checkpoint").symlink_to(smollm2_135m_checkpoint())
    model = server.add_model("checkpoint")
    question = [{"role": "user", "content": "What is the capital of France?"}]

    assert server.chat(model, question, max_tokens=7).text == "The capital of France is Paris."
    assert re.findall(r"trying the (\S+)", server.log) == ["transformers"]


@pytest.mark.slow
def test_one_broken_yaml_is_reported_and_the_others_serve(server):
    (server.folder / "broken.yaml").write_text("name: broken\ncontext_size: many\n")
    model = server.add_puppet(["Hi"])

    assert "broken.yaml:2" in server.refusal(CHAT, 500, model="broken", messages=HELLO)["message"]
    assert server.chat(model).text == "Hi"
    server.wait_for_log("WARNING .*broken.yaml:2")


@pytest.mark.slow
def test_a_long_temporary_folder_does_not_break_the_socket(tmp_path):
    (deep := tmp_path / ("x" * 100)).mkdir()

    with running_server(tmp_path, env=os.environ | {"TMPDIR": str(deep)}) as server:
        assert server.chat(server.add_puppet(["Hi"])).text == "Hi"


def test_a_dead_worker_is_noticed_at_once_and_replaced_on_the_next_request(server):
    model = server.add_puppet(["Hi"])
    server.chat(model)

    server.workers()[0].kill()

    server.wait_for_log("ended by signal 9")
    assert server.chat(model).text == "Hi"


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("n", [1, 3])
def test_work_stops_when_the_client_leaves(server, stream, n):
    model = add_endless(server)
    server.complete(model, "x", max_tokens=1)
    (worker,) = server.workers()
    body = json.dumps({"model": model, "prompt": "x", "stream": stream, "n": n})

    with server.raw_request(COMPLETIONS, body):
        eventually(lambda: status_of(worker).running == n)
        assert server.http.get("/v1/models").status_code == httpx.codes.OK

    eventually(lambda: status_of(worker).running == 0)
    assert status_of(worker).progress < 20_000
    assert server.complete(model, "x", max_tokens=2).text == "la-di"


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_no_process_or_socket_outlives_the_controller(server, signal):
    server.chat(server.add_puppet(["Hi"]))
    children = psutil.Process(server.process.pid).children()
    socket = Path(server.workers()[0].cmdline()[-1])
    assert socket.parent.stat().st_mode & 0o077 == 0

    getattr(server.process, signal)()

    eventually(lambda: all(map(has_ended, children)), seconds=5)
    server.process.wait()
    assert not socket.parent.exists()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_slow_start_opens_the_stream_and_a_later_refusal_is_an_event(tmp_path):
    with running_server(tmp_path, "--keep-alive", "0.01") as server:
        model = server.add_puppet(["Hi"], {"context_size": 8})

        response = server.post(CHAT, model=model, messages=HELLO, stream=True)

    first, *_, last = response.text.strip().split("\n\n")
    assert (response.status_code, first) == (200, ": keep-alive")
    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "context_length_exceeded"


def test_the_controller_imports_no_engine():
    imports = "import sys, orchestrator.cli.main, orchestrator.cli.serving; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", imports], text=True).split()

    assert {"llama_cpp", "torch", "numpy", "gguf"}.isdisjoint(loaded)
