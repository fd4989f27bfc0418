"""Workers fail, and answers don't."""

import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.models.puppet import write_puppet
from tests.support.models.real_models import smollm2_135m
from tests.support.server import COMPLETIONS, running_server
from tests.support.streams import add_endless, add_noisy, status_of, streaming
from tests.support.waiting import eventually

LETTERS = {"grammar": 'root ::= [a-z] (" " [a-z])*', "ignore_eos": True}
POISON_FOLDER = str(Path(__file__).parents[2] / "support" / "poison")
POISON = {"PYTHONPATH": os.pathsep.join(filter(None, [POISON_FOLDER, os.getenv("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its workers have the faults that tests/support/poison describes."""
    with running_server(tmp_path_factory.mktemp("models"), env=os.environ | POISON) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with running_server(folder, "--hang-timeout", "1.5s", env=os.environ | POISON) as server:
        yield server


@pytest.fixture
def own_server(tmp_path):
    with running_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def noisy(server):
    return add_noisy(server)


@pytest.fixture(scope="module")
def smollm(server):
    (server.folder / "smollm.gguf").symlink_to(smollm2_135m())
    return server.add_model("smollm.gguf", context_size=512, speculative=False)


def add_slow_loader(server):
    file = write_puppet(server.folder / "slow.gguf", ["Hi"])
    file.with_suffix(".slow").touch()
    return server.add_model(file.name)


def worker_of(server, model):
    workers = server.http.get("/backend/ps").json()["workers"]
    (pid,) = [worker["pid"] for worker in workers if worker["name"] == model]
    return psutil.Process(pid)


@pytest.mark.parametrize(
    "sampling",
    [{"temperature": 1, "frequency_penalty": 0.01, "repeat_penalty": 1.1}, {"mirostat": 2}],
    ids=["penalties", "mirostat"],
)
def test_a_reply_goes_on_exactly_after_a_kill(server, noisy, sampling):
    body = {"temperature": 1, "seed": 3, "max_tokens": 1500, **LETTERS} | sampling
    expected = server.whole(COMPLETIONS, model=noisy, prompt="x", **body)
    worker = worker_of(server, noisy)

    with streaming(server, noisy, **body, stream_options={"include_usage": True}) as stream:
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
def test_a_real_models_reply_goes_on_after_a_kill(server, smollm, fields):
    # Counting has no near ties for rounding to tip.
    body = {"prompt": "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,", "max_tokens": 60} | fields
    expected = server.whole(COMPLETIONS, model=smollm, **body)["choices"][0]["text"]
    worker = worker_of(server, smollm)

    with streaming(server, smollm, **body) as stream:
        stream.read(5)
        worker.kill()
        stream.read()

    assert (stream.text, stream.warning_codes) == (expected, ["worker_restarted"])


@pytest.mark.slow
def test_a_request_that_kills_its_worker_fails_by_itself(server):
    model = add_endless(server)

    with streaming(server, model, max_tokens=12_000) as innocent:
        response = server.post(COMPLETIONS, model=model, prompt="boom!", stream=True)
        innocent.read()

    last = json.loads(response.text.strip().split("\n\n")[-1].removeprefix("data: "))
    assert re.search("died 4 times.*alone.*Segmentation fault", last["error"]["message"])
    assert 'finish_reason":"stop' not in response.text
    assert (innocent.text, innocent.finish_reasons) == ("la-di" * 6000, ["length"])
    assert innocent.warning_codes == ["worker_restarted"]
    assert server.complete(model, "x", max_tokens=2).text == "la-di"


def counts_of(server, model):
    return next(
        one for one in server.http.get("/backend/ps").json()["models"] if one["name"] == model
    )


def test_a_request_that_gets_its_worker_killed_fails_alone_by_its_second_death(server):
    model = add_endless(server)

    with streaming(server, model, max_tokens=3000) as innocent:
        response = server.post(COMPLETIONS, model=model, prompt="$")
        innocent.read()

    assert re.search("died 2 times.*alone.*memory", response.json()["error"]["message"])
    assert response.headers["x-should-retry"] == "false"
    assert (innocent.text, innocent.warning_codes) == ("la-di" * 1500, ["worker_restarted"])
    assert counts_of(server, model)["crashes"] == 2


@pytest.mark.slow
def test_requests_that_get_their_worker_killed_do_not_count_against_the_model(server):
    model = server.add_puppet(["Hi"])

    def ask(prompt):
        return server.post(COMPLETIONS, model=model, prompt=prompt).status_code

    with ThreadPoolExecutor() as threads:
        statuses = list(threads.map(ask, "$$x$$$"))

    assert (statuses, ask("x")) == ([500, 500, 200, 500, 500, 500], 200)


@pytest.mark.slow
def test_a_reply_that_gains_tokens_between_kills_fails_by_its_second_death_too(server):
    model = add_endless(server)

    with streaming(server, model) as stream:
        worker_of(server, model).kill()
        eventually(lambda: counts_of(server, model)["loads"] == 2)
        eventually(lambda: server.http.get("/backend/ps").json()["workers"][-1]["generated_tokens"])
        worker_of(server, model).kill()
        stream.read()

    assert "died 2 times" in stream.chunks[-1]["error"]["message"]


@pytest.mark.slow
def test_a_long_reply_that_met_two_kills_lets_others_have_a_turn(tmp_path):
    short_turns = "from orchestrator.service import recovery; recovery.TURN_SECONDS = 0.2"
    start = "import runpy; runpy.run_module('orchestrator', run_name='__main__')"
    command = [sys.executable, "-P", "-c", f"{short_turns}; {start}"]
    with running_server(tmp_path, command=command, env=os.environ | POISON) as server:
        model = add_endless(server)

        with streaming(server, model) as innocent:
            for _ in range(2):
                assert "died 2 times" in server.post(COMPLETIONS, model=model, prompt="$").text
            assert server.complete(model, "x", max_tokens=2).text == "la-di"
            assert len(server.http.get("/backend/requests").json()["requests"]) == 1
            assert innocent.read(100).text.startswith("la-di" * 50)


@pytest.mark.slow
def test_an_embedding_that_gets_its_worker_killed_fails_by_its_second_death(server):
    model = server.add_puppet(["Hi"], {"embeddings": True})

    response = server.post("/v1/embeddings", model=model, input="$")

    assert "died 2 times" in response.json()["error"]["message"]
    assert server.post("/v1/embeddings", model=model, input="x").status_code == 200


@pytest.mark.slow
def test_a_model_that_keeps_crashing_backs_off_until_its_yaml_changes(server):
    model = server.add_puppet(["never"], {"name": "doomed"})

    responses = [server.post(COMPLETIONS, model=model, prompt="!") for _ in range(3)]

    assert [response.status_code for response in responses] == [500, 500, 503]
    assert responses[0].headers["x-should-retry"] == "false"
    assert 0 < int(responses[2].headers["retry-after"]) <= 300
    assert "Segmentation fault" in responses[2].json()["error"]["message"]
    server.add_puppet(["Fine"], {"name": "doomed"})
    assert server.complete(model, "x").text == "Fine"


def test_a_reply_does_not_go_on_with_other_weights(server):
    file = write_puppet(server.folder / "old.gguf", ["la", "-di"], loop=True)
    model = server.add_model(file.name, context_size=32_000)

    with streaming(server, model) as stream:
        write_puppet(server.folder / "new.part", ["New"]).replace(file)
        worker_of(server, model).kill()
        stream.read()

    assert "its model file has been replaced" in stream.chunks[-1]["error"]["message"]


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced_though_its_client_gave_up(impatient):
    model = impatient.add_puppet(["Hi"])

    with impatient.raw_request(COMPLETIONS, json.dumps({"model": model, "prompt": "?"})):
        impatient.wait_for_log(f"{model} .*checked while busy")

    impatient.wait_for_log(f"{model}: .*made no progress for 1.5 seconds")


def test_models_are_listed_at_once_while_one_loads(server):
    model = add_slow_loader(server)

    with server.raw_request(COMPLETIONS, json.dumps({"model": model, "prompt": "x"})):
        eventually(lambda: "loading" in server.http.get("/backend/ps").text)
        assert model in server.http.get("/v1/models", timeout=5).text
        assert "loading" in server.http.get("/backend/ps").text


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced(impatient):
    model = add_endless(impatient)
    impatient.whole("/backend/load", model=model)
    worker = worker_of(impatient, model)

    with streaming(impatient, model, max_tokens=6000) as stream:
        worker.suspend()
        stream.read()

    assert (stream.text, stream.warning_codes) == ("la-di" * 3000, ["worker_restarted"])
    impatient.wait_for_log(f"{model}: .*made no progress for 1.5 seconds")


@pytest.mark.slow  # it takes 20 seconds, and test_hangs.py has the same limit in virtual time
def test_a_compute_thread_that_hangs_is_noticed_within_30_seconds_by_default(server):
    model = server.add_puppet(["Hi"])
    server.complete(model, "x")
    started = time.monotonic()

    with server.raw_request(COMPLETIONS, json.dumps({"model": model, "prompt": "?"})):
        server.wait_for_log(f"{model}: .*made no progress")

    assert time.monotonic() - started < 30


@pytest.mark.slow
def test_one_step_over_a_long_prompt_is_not_taken_for_a_hang(impatient):
    file = write_puppet(impatient.folder / "crawling.gguf", ["Hi"])
    file.with_suffix(".crawl").touch()
    model = impatient.add_model(file.name)

    reply = impatient.whole(COMPLETIONS, model=model, prompt="xy" * 50)

    assert (reply["choices"][0]["text"], reply["warnings"]) == ("Hi", [])
    assert int(impatient.wait_for_log(rf"model={model} .*first_token_ms=(\d+)")[1]) > 2000


@pytest.mark.slow  # the test above, with seconds of real computing
def test_one_step_of_a_real_model_is_not_taken_for_a_hang(impatient):
    (impatient.folder / "smollm.gguf").symlink_to(smollm2_135m())
    model = impatient.add_model("smollm.gguf", parameters={"batch": 2048})

    reply = impatient.whole(COMPLETIONS, model=model, prompt="la " * 1500, max_tokens=1)

    assert "worker_restarted" not in str(reply["warnings"])
    assert not re.search(f"{model}: .*no progress", impatient.log)


@pytest.mark.slow
def test_sigterm_lets_a_reply_finish(own_server):
    with streaming(own_server, add_endless(own_server), max_tokens=6000) as stream:
        own_server.process.terminate()
        stream.read()

    assert (stream.text, stream.finish_reasons) == ("la-di" * 3000, ["length"])
    own_server.process.wait(10)


@pytest.mark.slow
def test_a_second_signal_ends_open_replies_with_an_error(own_server):
    model = add_endless(own_server)
    with ThreadPoolExecutor(1) as thread, streaming(own_server, model) as stream:
        whole = thread.submit(own_server.post, COMPLETIONS, model=model, prompt="x")
        eventually(lambda: status_of(own_server.workers()[0]).running == 2)
        own_server.process.send_signal(signal.SIGINT)
        own_server.wait_for_log("Finishing 2 requests")
        own_server.process.send_signal(signal.SIGINT)
        stream.read()

    assert (stream.chunks[-1]["error"]["code"], stream.finish_reasons) == ("shutting_down", [])
    assert (whole.result().status_code, whole.result().headers["retry-after"]) == (503, "1")


def test_a_fatal_decode_replaces_the_worker_and_the_reply_goes_on(server):
    file = write_puppet(server.folder / "fatal.gguf", ["a", "#", "b"])
    model = server.add_model(file.name, speculative=False)
    server.whole(COMPLETIONS, model=model, prompt="x")
    worker = worker_of(server, model)
    file.with_suffix(".fatal").touch()

    reply = server.whole(COMPLETIONS, model=model, prompt="#x")

    assert reply["choices"][0]["text"] == "a#b"
    assert [warning["code"] for warning in reply["warnings"]] == ["worker_restarted"]
    assert worker_of(server, model) != worker
    server.wait_for_log("llama_decode returned -3")


@pytest.mark.slow
def test_a_slow_first_decode_is_part_of_the_load_and_no_hang(impatient):
    model = add_slow_loader(impatient)

    reply = impatient.whole(COMPLETIONS, model=model, prompt="x")

    assert (reply["choices"][0]["text"], reply["warnings"]) == ("Hi", [])
    assert float(impatient.wait_for_log(rf"{model}: loaded on llama-cpp in ([\d.]+) s")[1]) > 2
