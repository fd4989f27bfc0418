"""What an operator sees: `podium ps`, /metrics and the log."""

import json
import re

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.nginx import free_port
from tests.support.server import COMPLETIONS, podium, running_server
from tests.support.streams import add_endless, streaming
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["Hi", " there"])


def metrics(server, **labels):
    """The samples with exactly those labels, by their names without `podium_`."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {s.name.removeprefix("podium_"): s.value for s in samples if s.labels == labels}


def loaded(server):
    return {worker["name"]: worker for worker in server.http.get("/backend/ps").json()["workers"]}


def ps(server, *arguments):
    return podium("ps", "--address", server.url.removeprefix("http://"), *arguments)


def logged(server, response):
    return server.wait_for_log(rf"INFO (id={response.headers['x-request-id']} .*)")[1]


def test_metrics_add_up_to_what_the_replies_said(server):
    model = server.add_puppet(["Hi", " there"])
    usages = [server.whole(COMPLETIONS, model=model, prompt="x" * 40)["usage"] for _ in range(2)]
    eventually(lambda: metrics(server, model=model)["first_token_seconds_count"] == 2)

    own = metrics(server, model=model)
    assert own["prompt_tokens_total"] == 80
    assert own["cached_tokens_total"] == usages[1]["prompt_tokens_details"]["cached_tokens"] > 0
    assert own["completion_tokens_total"] == sum(usage["completion_tokens"] for usage in usages)
    assert (own["loads_total"], own["crashes_total"], own["workers"]) == (1, 0, 1)
    assert 0 < own["cache_used_tokens"] < own["cache_size_tokens"]
    resident = psutil.Process(loaded(server)[model]["pid"]).memory_info().rss
    assert own["worker_resident_bytes"] == pytest.approx(resident, rel=0.1)
    resident = psutil.Process(server.process.pid).memory_info().rss
    assert metrics(server)["resident_bytes"] == pytest.approx(resident, rel=0.1)
    assert metrics(server, route=COMPLETIONS, status="200")["requests_total"] >= 2
    took = metrics(server, route=COMPLETIONS)["request_seconds_sum"]
    assert 0 < own["first_token_seconds_sum"] < took


def test_the_queue_and_a_restart_are_seen(server):
    model = add_endless(server, parallel=1, pinned=True)

    def queue():
        own = metrics(server, model=model)
        return own["queued_replies"], own["running_replies"], own["waiting_replies"]

    with streaming(server, model, n=3) as stream:
        assert queue() == (3, 1, 2)
        pid = loaded(server)[model]["pid"]
        table = ps(server).stdout
        head = "NAME STATE BACKEND PID MEMORY GPU RUNNING WAITING IDLE NODE CONTEXT PLACEMENT\n"
        row = rf"\n{model} ready,pinned \S+ {pid} \d+ MB - 1 2 - \S+ \d+ all 2 layers on the CPU\n"
        assert re.match(head.replace(" ", " +"), table)
        assert re.search(row.replace(" ", " +"), table)

        psutil.Process(pid).kill()
        eventually(lambda: metrics(server, model=model)["loads_total"] == 2)
        assert metrics(server, model=model)["crashes_total"] == 1
        assert stream.finish_reasons == []

    eventually(lambda: queue() == (0, 0, 0))
    server.wait_for_log(rf"status=200 model={model} .*error=client_left")
    assert metrics(server, code="client_left") == {"reply_errors_total": 1}


def test_what_a_client_makes_up_is_no_label_and_no_line_of_the_log(server):
    lost = server.http.get("/made-up%0Astatus=200")
    absent = server.post(COMPLETIONS, model='made-up\n"status=200', prompt="x")

    assert 'path="/made-up\\nstatus=200" status=404' in logged(server, lost)
    assert 'model="made-up\\n\\"status=200"' in logged(server, absent)
    assert "made-up" not in server.http.get("/metrics").text
    assert metrics(server, code="model_not_found") == {"reply_errors_total": 1}


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_is_one_line_of_the_log_without_its_text(server, model, stream):
    response = server.post(COMPLETIONS, model=model, prompt="private", stream=stream)

    assert re.fullmatch(
        rf"id=\w{{16}} client=127.0.0.1 method=POST path={COMPLETIONS} status=200 model={model} "
        r"prompt_tokens=7 cached_tokens=\d completion_tokens=\d first_token_ms=\d+ duration_ms=\d+"
        r" memory_tokens=\d memory_ms=\d+ disk_tokens=0 disk_ms=0 read_tokens=\d read_ms=\d+",
        logged(server, response),
    )
    assert server.log.count(response.headers["x-request-id"]) == 1
    assert "private" not in server.log


@pytest.mark.parametrize(
    ("header", "given", "kept"),
    [
        ("X-Request-Id", "trace-1", True),
        ("X-Correlation-Id", "trace-2", True),
        ("X-Request-Id", "two words", False),
        ("X-Request-Id", "x" * 129, False),
    ],
)
def test_a_clients_id_is_kept_if_it_is_plain(server, header, given, kept):
    response = server.http.get("/v1/models", headers={header: given})

    assert (response.headers["x-request-id"] == given) == kept
    assert response.headers["x-correlation-id"] == response.headers["x-request-id"]
    assert "path=/v1/models status=200" in logged(server, response)


def test_polling_and_workers_are_quiet(server, model):
    polls = [server.http.get(path) for path in ("/healthz", "/readyz", "/metrics")]
    logged(server, server.post(COMPLETIONS, model=model, prompt="x"))

    assert not any(poll.headers["x-request-id"] in server.log for poll in polls)
    assert "llama.cpp: " not in server.log


def test_a_model_is_loaded_and_unloaded_by_hand(server):
    model = server.add_puppet(["Hi"])

    assert server.whole("/backend/load", model=model)["loaded"] == [model]
    status = loaded(server)[model]
    assert (status["state"], status["running"], status["waiting"]) == ("ready", 0, 0)

    server.whole("/v1/backend/shutdown", model=model)
    assert model not in loaded(server)
    assert not psutil.pid_exists(status["pid"])
    assert metrics(server, model=model)["workers"] == 0
    again = server.post("/backend/shutdown", model=model)
    assert (again.status_code, again.json()["error"]["code"]) == (404, "model_not_loaded")


@pytest.mark.parametrize("path", ["/backend/load", "/backend/shutdown"])
def test_loading_and_unloading_need_a_model_that_exists(server, path):
    assert server.post(path, model="absent").json()["error"]["code"] == "model_not_found"
    assert server.post(path).status_code == 400


def test_debug_shows_a_workers_output_with_its_model(tmp_path):
    with running_server(tmp_path, "--debug") as server:
        server.whole("/backend/load", model=server.add_puppet(["Hi"], {"name": "chatty"}))

        server.wait_for_log(r"DEBUG chatty \(llama\S*\): INFO llama.cpp: ")


def test_ps_takes_a_key_and_says_when_nothing_is_loaded(tmp_path):
    with running_server(tmp_path, "--api-keys", "secret") as server:
        refused = ps(server)
        empty = ps(server, "--api-key", "secret")
        as_json = ps(server, "--api-key", "secret", "--json")

    assert (refused.returncode, "--api-key" in refused.stderr) == (1, True)
    assert (empty.returncode, empty.stdout) == (0, "")
    assert "No model is loaded" in empty.stderr
    listing = json.loads(as_json.stdout)
    assert (listing["workers"], listing["models"]) == ([], [])


def test_ps_says_where_it_found_no_server():
    address = f"127.0.0.1:{free_port()}"

    done = podium("ps", "--address", address)

    assert (done.returncode, done.stdout) == (1, "")
    assert address in done.stderr
