"""Several models on one machine, and a folder that changes while they run."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.models.puppet import write_puppet
from tests.support.server import COMPLETIONS, running_server
from tests.support.streams import add_endless, status_of, streaming
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def add(server, name, **config):
    return server.add_puppet([name.title()], {"name": name, "context_size": 64} | config)


def ask(server, model):
    return server.whole(COMPLETIONS, model=model, prompt="x")["choices"][0]["text"]


def history(server):
    return [" ".join(found) for found in re.findall(r"(\S+): (loaded|unloaded)", server.log)]


def test_the_least_recently_used_idle_model_makes_room_in_memory(tmp_path):
    # A puppet's estimate is little more than a worker's own 150 MB.
    with running_server(tmp_path, "--max-memory", "350MB") as server:
        one, two, three = (add(server, name) for name in ("one", "two", "three"))

        answers = [ask(server, model) for model in (one, two, one, three, one)]

        assert answers == ["One", "Two", "One", "Three", "One"]
        assert history(server) == ["one loaded", "two loaded", "two unloaded", "three loaded"]
        huge = add(server, "huge", context_size=3_000_000)
        error = server.refusal(COMPLETIONS, 503, model=huge, prompt="x")
        assert re.search(r"needs [\d,]+ MB of memory, and \d+ MB are free", error["message"])
        assert len(server.workers()) == 2


def test_a_model_beyond_the_machines_memory_is_refused_with_the_numbers(server):
    model = add(server, "vast", context_size=2_000_000_000)

    error = server.refusal(COMPLETIONS, 503, model=model, prompt="x")

    assert error["code"] == "no_room"
    assert re.search(
        r"'vast': it needs [\d,]{7,} MB of memory, and [\d,]+ MB are", error["message"]
    )


def test_a_busy_model_finishes_and_exits_before_the_next_loads_once(tmp_path):
    with running_server(tmp_path, "--max-active-backends", "1") as server:
        first, second = add_endless(server, name="first"), add(server, "second")

        with ThreadPoolExecutor(5) as threads, streaming(server, first, max_tokens=8000) as stream:
            (worker,) = server.workers()
            answers = threads.map(ask, [server] * 5, [second] * 5)
            stream.read()

        assert (stream.text, stream.warning_codes) == ("la-di" * 4000, [])
        assert list(answers) == ["Second"] * 5
        assert history(server) == ["first loaded", "first unloaded", "second loaded"]
        assert not worker.is_running()


def test_a_pinned_or_long_busy_model_stays_and_the_newcomer_is_refused(tmp_path):
    flags = ("--max-active-backends", "1", "--room-timeout", "200ms")
    with running_server(tmp_path, *flags) as server:
        busy, other = add_endless(server, name="busy"), add(server, "other")
        with streaming(server, busy):
            waited = server.post(COMPLETIONS, model=other, prompt="x")
            assert server.complete(busy, "x", max_tokens=2).text == "la-di"
        yaml = server.folder / "busy.yaml"
        yaml.write_text(yaml.read_text() + "pinned: true\n")
        server.complete(busy, "x", max_tokens=2)
        hopeless = server.post(COMPLETIONS, model=other, prompt="x")

    assert (waited.status_code, waited.headers["retry-after"]) == (503, "10")
    assert re.search(r"busy \(\d+ MB, busy\)", waited.json()["error"]["message"])
    assert (hopeless.status_code, hopeless.headers["x-should-retry"]) == (503, "false")
    assert re.search(r"busy \(\d+ MB, pinned\)", hopeless.json()["error"]["message"])
    assert history(server) == ["busy loaded"]


def test_models_load_at_the_start_and_idle_ones_are_unloaded_unless_pinned(tmp_path):
    for name in ("kept", "idle"):
        write_puppet(tmp_path / f"{name}.gguf", ["Hi"])
    (tmp_path / "kept.yaml").write_text("name: kept\npinned: true\nparameters: {model: kept.gguf}")
    idling = ("--enable-watchdog-idle", "--watchdog-idle-timeout", "100ms")

    with running_server(tmp_path, "--load-to-memory", "kept,idle.gguf", *idling) as server:
        server.wait_for_log("idle.gguf: unloaded after 0.1 idle seconds")

        assert server.http.get("/readyz").status_code == 200
        assert history(server) == ["kept loaded", "idle.gguf loaded", "idle.gguf unloaded"]


def test_a_full_queue_is_a_429_and_other_models_go_on(tmp_path):
    with running_server(tmp_path, "--max-queue", "2") as server:
        model = add_endless(server)
        with streaming(server, model, n=2), streaming(server, model):
            response = server.post(COMPLETIONS, model=model, prompt="x")
            assert ask(server, add(server, "other")) == "Other"

        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        eventually(
            lambda: server.post(COMPLETIONS, model=model, prompt="x", max_tokens=1).is_success
        )


def test_an_edit_holds_for_the_next_request_while_one_in_flight_keeps_the_old(server):
    model = add_endless(server, name="edited")
    yaml = server.folder / "edited.yaml"

    with streaming(server, model, max_tokens=8000) as stream:
        yaml.write_text(yaml.read_text().replace("32000", "10") + "cutstrings: [a]\n")
        edited = server.complete(model, "x")
        stream.read()

    assert (edited.text, stream.text) == ("l-di" * 4 + "l", "la-di" * 4000)
    server.wait_for_log("edited: unloaded as its YAML or its file has changed")


def test_a_broken_edit_keeps_the_last_good_settings_and_says_so(server):
    model = add(server, "mended", stopwords=["ded"])
    yaml = server.folder / "mended.yaml"
    good = yaml.read_text()
    assert ask(server, model) == "Men"

    misspelt = good.replace(".gguf", ".guff")
    for broken in (good + "context_size: [", misspelt, good + "gpu_layers: many\n", ""):
        yaml.write_text(broken)
        answer = server.complete(model, "x")
        assert (answer.text, answer.warning_codes) == ("Men", ["broken_edit"])
        assert re.search(r"mended.yaml:\d+", answer.warnings[0]["message"])

    yaml.write_text(good.replace("- ded", "- ed"))
    answer = server.complete(model, "x")
    assert (answer.text, answer.warnings) == ("Mend", [])
    assert history(server).count("mended loaded") == 1


def test_a_replaced_file_is_loaded_anew_and_a_removed_yamls_worker_goes(server):
    file = write_puppet(server.folder / "swapped.gguf", ["Old"])
    model = server.add_model(file.name, name="swapped")
    assert ask(server, model) == "Old"

    write_puppet(server.folder / "next.part", ["New"]).replace(file)

    assert ask(server, model) == "New"
    (server.folder / "swapped.yaml").unlink()
    server.wait_for_log("swapped: unloaded as it is no longer served")
    assert server.post(COMPLETIONS, model=model, prompt="x").status_code == 404


def test_a_client_that_does_not_read_holds_no_worker(tmp_path):
    with running_server(tmp_path, "--max-active-backends", "1") as server:
        first, second = add_endless(server), add(server, "second")

        with streaming(server, first, max_tokens=4000, logprobs=20) as stream:
            (worker,) = server.workers()
            eventually(lambda: status_of(worker).running == 0)
            assert ask(server, second) == "Second"
            assert stream.read().text == "la-di" * 2000
