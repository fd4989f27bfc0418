"""Workers fail, and answers don't."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.models.puppet import write_puppet
from tests.support.models.real_models import smollm2_135m
from tests.support.server import COMPLETIONS, running_server
from tests.support.streams import add_endless, add_noisy, status_of, streaming
from tests.support.waiting import eventually

LETTERS = {"grammar": 'root ::= [a-z] (" " [a-z])*', "ignore_eos": True}
POISON = {"PYTHONPATH": str(Path(__file__).parents[2] / "support" / "poison")}


@pytest.fixture
def server(tmp_path):
    with running_server(tmp_path) as server:
        yield server


@pytest.fixture
def poisonable(tmp_path):
    """Its workers die on any step that reads the character "!", and hang on "?"."""
    with running_server(tmp_path, env=os.environ | POISON) as server:
        yield server


@pytest.mark.parametrize(
    "sampling",
    [{"temperature": 1, "frequency_penalty": 0.01, "repeat_penalty": 1.1}, {"mirostat": 2}],
    ids=["penalties", "mirostat"],
)
def test_a_reply_goes_on_exactly_after_a_kill(server, sampling):
    model = add_noisy(server)
    body = {"temperature": 1, "seed": 3, "max_tokens": 1500, **LETTERS} | sampling
    expected = server.whole(COMPLETIONS, model=model, prompt="x", **body)
    (worker,) = server.workers()

    with streaming(server, model, **body, stream_options={"include_usage": True}) as stream:
        worker.kill()
        stream.read()

    assert (stream.text, stream.finish_reasons) == (expected["choices"][0]["text"], ["length"])
    assert stream.warning_codes == ["worker_restarted"]
    assert stream.chunks[-1]["usage"]["completion_tokens"] == 1500


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0},
        {"temperature": 0.7, "seed": 5, "presence_penalty": 0.3, "repeat_penalty": 1.05},
        {"temperature": 0.7, "seed": 5, "grammar": 'root ::= (" " [0-9]+ ","){30}'},
    ],
    ids=["greedy", "seeded", "constrained"],
)
def test_a_real_models_reply_goes_on_after_a_kill(server, fields):
    (server.folder / "smollm.gguf").symlink_to(smollm2_135m())
    model = server.add_model("smollm.gguf", context_size=512, speculative=False)
    # Counting has no near ties for rounding to tip.
    body = {"prompt": "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,", "max_tokens": 60} | fields
    expected = server.whole(COMPLETIONS, model=model, **body)["choices"][0]["text"]

    with streaming(server, model, **body) as stream:
        stream.read(5)
        server.workers()[0].kill()
        stream.read()

    assert (stream.text, stream.warning_codes) == (expected, ["worker_restarted"])


@pytest.mark.slow
def test_a_request_that_kills_its_worker_fails_by_itself(poisonable):
    model = add_endless(poisonable)

    with streaming(poisonable, model, max_tokens=12_000) as innocent:
        response = poisonable.post(COMPLETIONS, model=model, prompt="boom!", stream=True)
        innocent.read()

    last = json.loads(response.text.strip().split("\n\n")[-1].removeprefix("data: "))
    assert re.search("died 4 times.*alone.*Segmentation fault", last["error"]["message"])
    assert 'finish_reason":"stop' not in response.text
    assert (innocent.text, innocent.finish_reasons) == ("la-di" * 6000, ["length"])
    assert innocent.warning_codes == ["worker_restarted"]
    assert poisonable.complete(model, "x", max_tokens=2).text == "la-di"


@pytest.mark.slow
def test_a_request_is_blamed_later_for_kills_from_outside(poisonable):
    model = add_endless(poisonable)
    killed = set()

    with ThreadPoolExecutor(1) as aside:
        stuck = aside.submit(poisonable.post, COMPLETIONS, model=model, prompt="well?")
        while not stuck.done():
            for worker in poisonable.http.get("/backend/ps").json()["workers"]:
                if worker["state"] == "ready" and worker["pid"] not in killed:
                    time.sleep(0.3)  # for the request to reach it
                    os.kill(worker["pid"], signal.SIGKILL)
                    killed.add(worker["pid"])
            time.sleep(0.05)

    assert "died 6 times" in stuck.result().json()["error"]["message"]


@pytest.mark.slow
def test_a_model_that_keeps_crashing_backs_off_until_its_yaml_changes(poisonable):
    model = poisonable.add_puppet(["!", "never"], {"name": "doomed"})

    responses = [poisonable.post(COMPLETIONS, model=model, prompt="x") for _ in range(3)]

    assert [response.status_code for response in responses] == [500, 500, 503]
    assert responses[0].headers["x-should-retry"] == "false"
    assert 0 < int(responses[2].headers["retry-after"]) <= 300
    assert "Segmentation fault" in responses[2].json()["error"]["message"]
    poisonable.add_puppet(["Fine"], {"name": "doomed"})
    assert poisonable.complete(model, "x").text == "Fine"


@pytest.mark.slow
def test_a_reply_does_not_go_on_with_other_weights(server):
    file = write_puppet(server.folder / "old.gguf", ["la", "-di"], loop=True)

    with streaming(server, server.add_model(file.name, context_size=32_000)) as stream:
        write_puppet(server.folder / "new.part", ["New"]).replace(file)
        server.workers()[0].kill()
        stream.read()

    assert "its model file has been replaced" in stream.chunks[-1]["error"]["message"]


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced_though_its_client_gave_up(tmp_path):
    with running_server(tmp_path, "--hang-timeout", "3s") as server:
        with streaming(server, add_endless(server)) as stream:
            time.sleep(0.6)  # two of the watchdog's looks
            stream.read(1)
            server.workers()[0].suspend()

        server.wait_for_log("made no progress for 3 seconds")


@pytest.mark.slow
def test_models_are_listed_at_once_while_one_loads(server):
    model = server.add_puppet(["Hi"])
    eventually(server.worker_processes)
    (spare,) = server.worker_processes()
    spare.suspend()

    with server.raw_request(COMPLETIONS, json.dumps({"model": model, "prompt": "x"})):
        eventually(lambda: "loading" in server.http.get("/backend/ps").text)
        assert model in server.http.get("/v1/models", timeout=5).text
        assert "loading" in server.http.get("/backend/ps").text


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced(tmp_path):
    with running_server(tmp_path, "--hang-timeout", "1.5s") as server:
        with streaming(server, add_endless(server), max_tokens=6000) as stream:
            server.workers()[0].suspend()
            stream.read()

        assert (stream.text, stream.warning_codes) == ("la-di" * 3000, ["worker_restarted"])
        server.wait_for_log("made no progress for 1.5 seconds")


@pytest.mark.slow
def test_a_compute_thread_that_hangs_is_noticed_within_30_seconds_by_default(poisonable):
    model = poisonable.add_puppet(["Hi"])
    poisonable.complete(model, "x")
    started = time.monotonic()

    with poisonable.raw_request(COMPLETIONS, json.dumps({"model": model, "prompt": "?"})):
        poisonable.wait_for_log("made no progress")

    assert time.monotonic() - started < 30


@pytest.mark.slow
def test_one_step_over_a_long_prompt_is_not_taken_for_a_hang(tmp_path):
    (tmp_path / "smollm.gguf").symlink_to(smollm2_135m())
    with running_server(tmp_path, "--hang-timeout", "1.5s") as server:
        model = server.add_model("smollm.gguf", parameters={"batch": 2048})

        reply = server.whole(COMPLETIONS, model=model, prompt="la " * 1500, max_tokens=1)

    assert "worker_restarted" not in str(reply["warnings"])
    assert "no progress" not in server.log


@pytest.mark.slow
def test_sigterm_lets_a_reply_finish(server):
    with streaming(server, add_endless(server), max_tokens=6000) as stream:
        server.process.terminate()
        stream.read()

    assert (stream.text, stream.finish_reasons) == ("la-di" * 3000, ["length"])
    server.process.wait(10)


def test_a_second_signal_ends_open_replies_with_an_error(server):
    model = add_endless(server)
    with ThreadPoolExecutor(1) as thread, streaming(server, model) as stream:
        whole = thread.submit(server.post, COMPLETIONS, model=model, prompt="x")
        eventually(lambda: status_of(server.workers()[0]).running == 2)
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("Finishing 2 requests")
        server.process.send_signal(signal.SIGINT)
        stream.read()

    assert (stream.chunks[-1]["error"]["code"], stream.finish_reasons) == ("shutting_down", [])
    assert (whole.result().status_code, whole.result().headers["retry-after"]) == (503, "1")


@pytest.mark.slow
def test_a_fatal_decode_replaces_the_worker_and_the_reply_goes_on(tmp_path):
    variables = POISON | {"FATAL_ONCE_FILE": str(tmp_path / "failed")}
    with running_server(tmp_path, env=os.environ | variables) as server:
        model = server.add_puppet(["a", "#", "b"], {"speculative": False})
        (tmp_path / "failed").touch()
        server.whole(COMPLETIONS, model=model, prompt="x")
        (worker,) = server.workers()
        (tmp_path / "failed").unlink()

        reply = server.whole(COMPLETIONS, model=model, prompt="#x")

        assert reply["choices"][0]["text"] == "a#b"
        assert [warning["code"] for warning in reply["warnings"]] == ["worker_restarted"]
        assert server.workers() != [worker]
        server.wait_for_log("llama_decode returned -3")


@pytest.mark.slow
def test_a_slow_first_decode_is_part_of_the_load_and_no_hang(tmp_path):
    variables = POISON | {"FIRST_DECODE_SECONDS": "4"}
    with running_server(tmp_path, "--hang-timeout", "2s", env=os.environ | variables) as server:
        reply = server.whole(COMPLETIONS, model=server.add_puppet(["Hi"]), prompt="x")

        assert (reply["choices"][0]["text"], reply["warnings"]) == ("Hi", [])
        assert float(server.wait_for_log(r"loaded on llama-cpp in ([\d.]+) s")[1]) > 4
