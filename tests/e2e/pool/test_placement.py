"""Models on GPUs with a stated memory, through a real server and real llama.cpp."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from tests.support.gpus import fake_gpus, held_bytes
from tests.support.models.miniature import ARCHITECTURES, write_miniature
from tests.support.server import COMPLETIONS, HELLO, podium, running_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MB = 10**6
ENDING = {"grammar": "root ::= [a-z]{9}"}
# The expert model has 4 layers of 13 MB, nearly all of it experts, and the dense one 6 of 3 MB.
SMALL = {"context_size": 256, "parameters": {"batch": 16}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_miniature(folder / "experts.gguf", "qwen3moe", width=256)
    write_miniature(folder / "dense.gguf", "gemma3", width=256)
    write_miniature(folder / "tiny.gguf", "qwen3moe")
    write_miniature(folder / "hybrid.gguf", "qwen35")
    return folder


@pytest.fixture
def serving(files, tmp_path):
    @contextmanager
    def serving(*megabytes, flags=(), unified=False):
        folder = tmp_path / "models"
        folder.mkdir()
        for file in files.iterdir():
            (folder / file.name).hardlink_to(file)
        gpus = fake_gpus(
            tmp_path / "gpus", *(int(size * MB) for size in megabytes), unified=unified
        )
        with running_server(folder, *flags, env=os.environ | gpus) as server:
            server.environment = os.environ | gpus
            server.held_bytes = lambda: held_bytes(tmp_path / "gpus")
            yield server

    return serving


def ask(server, model, prompt="Once upon a time"):
    return server.whole(COMPLETIONS, model=model, prompt=prompt, max_tokens=12)["choices"][0][
        "text"
    ]


def status_of(server, model):
    workers = server.http.get("/v1/backend/ps").json()["workers"]
    return next(worker for worker in workers if worker["name"] == model)


def placed(server, file, **config):
    """Where it ran. Its answer is that of the CPU."""
    on_cpu, model = (server.add_model(file, **SMALL | more) for more in ({"gpu_layers": 0}, config))
    expected = ask(server, on_cpu)
    assert ask(server, model) == expected
    status = status_of(server, model)
    assert status["gpu_bytes"] == pytest.approx(sum(server.held_bytes()), rel=0.02)
    server.whole("/v1/backend/shutdown", model=model)
    return status["placement"]


def history(server):
    return [" ".join(found) for found in re.findall(r"(\S+): (loaded|unloaded)", server.log)]


def test_experts_leave_a_small_gpu_first_and_every_view_says_so(serving):
    with serving(30) as server:
        model = server.add_model("experts.gguf", **SMALL)
        expected = "all 5 layers on TEST0, the experts of 3 on the CPU"

        assert placed(server, "experts.gguf") == expected
        assert server.explain(model, messages=HELLO)["settings"]["placement"]["value"] == expected
        server.wait_for_log(f"{model}: a context of 256 tokens; {expected}")
        assert expected in podium("ps", "--address", server.url.removeprefix("http://")).stdout
        server.whole("/v1/backend/shutdown", model=model)
        doctor = podium("doctor", model, "--models-path", server.folder, env=server.environment)
        assert (doctor.returncode, expected in doctor.stdout) == (0, True)


def test_layers_leave_when_the_experts_are_not_enough(serving):
    with serving(12) as server:
        assert re.fullmatch(
            r"[2-4] of 7 layers on TEST0, \d on the CPU", placed(server, "dense.gguf")
        )


def test_a_gpu_with_no_room_at_all_is_left_alone(serving):
    with serving(0.01) as server:
        assert placed(server, "experts.gguf") == "all 5 layers on the CPU"


def test_two_unequal_gpus_hold_what_neither_could(serving):
    with serving(24, 54) as server:
        assert placed(server, "experts.gguf") == "1 of 5 layers on TEST0, 4 on TEST1"
        assert placed(server, "experts.gguf", main_gpu=1) == (
            "all 5 layers on TEST1, the experts of 1 on the CPU"
        )


def test_the_yaml_wins(serving):
    with serving(100, 100) as server:
        for config, expected in [
            ({"gpu_layers": 2, "main_gpu": 1}, "2 of 5 layers on TEST1, 3 on the CPU"),
            ({"tensor_split": "3,2"}, "3 of 5 layers on TEST0, 2 on TEST1"),
            (
                {"main_gpu": 0, "cpu_moe": True},
                "all 5 layers on TEST0, the experts of 4 on the CPU",
            ),
            ({"main_gpu": 0, "n_cpu_moe": 1}, "all 5 layers on TEST0, the experts of 1 on the CPU"),
        ]:
            assert placed(server, "experts.gguf", **config) == expected

        ask(
            server,
            server.add_model("experts.gguf", main_gpu=0, override_tensor="exps=CPU", **SMALL),
        )
        assert 0 < sum(server.held_bytes()) < 20 * MB  # of over 60
        for rule, says in [("exps=CUDA7", "'CUDA7'.*TEST0"), ("exps(=CPU", "override_tensor")]:
            wrong = server.add_model("experts.gguf", override_tensor=rule, **SMALL)
            assert re.search(says, server.post(COMPLETIONS, model=wrong, prompt="x").text)


def test_layers_that_the_yaml_demands_and_the_gpu_lacks_are_refused(serving):
    with serving(30) as server:
        model = server.add_model("experts.gguf", gpu_layers=99, **SMALL)

        error = server.refusal(COMPLETIONS, 503, model=model, prompt="x")
        assert re.search(r"needs \d+ MB on TEST0, and 30 MB are free.*gpu_layers", error["message"])
        flags = ("--json", "--models-path", server.folder)
        report = json.loads(podium("doctor", model, *flags, env=server.environment).stdout)
        assert [finding["code"] for finding in report["findings"]] == ["does_not_fit"]


def test_an_idle_model_is_unloaded_rather_than_the_next_one_split(serving):
    with serving(95) as server:
        one, two = (server.add_model("experts.gguf", name=name, **SMALL) for name in ("one", "two"))
        small = server.add_model("tiny.gguf", name="small", **SMALL)

        assert ask(server, one) == ask(server, two)
        ask(server, small)

        assert history(server) == ["one loaded", "one unloaded", "two loaded", "small loaded"]
        assert status_of(server, two)["placement"] == "all 5 layers on TEST0"


def test_a_model_is_fitted_around_a_pinned_one(serving):
    with serving(90) as server:
        pinned = server.add_model("experts.gguf", pinned=True, **SMALL)
        other = server.add_model("experts.gguf", **SMALL)

        assert ask(server, pinned) == ask(server, other)
        assert "the experts of" in status_of(server, other)["placement"]


def test_unified_memory_is_one_budget(serving):
    # Each takes 150 MB for its process and 50 on the GPU, which would hold both.
    with serving(500, flags=("--max-memory", "370MB"), unified=True) as server:
        one, two = (server.add_model("experts.gguf", name=name, **SMALL) for name in ("one", "two"))

        assert ask(server, one) == ask(server, two)

        assert history(server) == ["one loaded", "one unloaded", "two loaded"]
        assert status_of(server, two)["placement"] == "all 5 layers on TEST0"


def test_a_unified_gpu_has_a_limit_of_its_own_too(serving):
    with serving(80, unified=True) as server:
        one, two = (server.add_model("experts.gguf", name=name, **SMALL) for name in ("one", "two"))

        assert ask(server, one) == ask(server, two)

        assert history(server) == ["one loaded", "one unloaded", "two loaded"]
        status = status_of(server, two)
        assert status["placement"] == "all 5 layers on TEST0"
        assert status["gpu_bytes"] == pytest.approx(sum(server.held_bytes()), rel=0.02)
        assert status["estimated_bytes"] == pytest.approx(150 * MB + status["gpu_bytes"], rel=0.05)


def test_two_cold_loads_at_once_end_as_two_in_turn(serving):
    with serving(95) as server, ThreadPoolExecutor(2) as clients:
        models = [server.add_model("experts.gguf", name=name, **SMALL) for name in ("one", "two")]

        assert len(set(clients.map(lambda model: ask(server, model), models))) == 1

        for model in models:
            placement = server.wait_for_log(f"{model}: a context of 256 tokens; (.*); CPU")[1]
            assert placement == "all 5 layers on TEST0"


@pytest.mark.parametrize("unified", [False, True])
def test_a_default_context_fills_the_gpu_only_when_it_is_used(serving, unified):
    with serving(90, unified=unified) as server:
        idle = server.add_model("experts.gguf", name="idle", **SMALL)
        long = server.add_model("tiny.gguf", name="long", parameters={"batch": 64})
        ask(server, idle)
        ask(server, long)
        assert history(server) == ["idle loaded", "long loaded"]
        (card,) = [
            card for card in server.http.get("/v1/models").json()["data"] if card["id"] == long
        ]
        assert card["context_reason"].endswith("to fit in the memory of TEST0")
        assert 16384 < card["context_length"] < 131072

        answer = ask(server, long, "x" * 13_000)

        assert history(server) == ["idle loaded", "long loaded", "idle unloaded"]
        assert status_of(server, long)["gpu_bytes"] == pytest.approx(
            sum(server.held_bytes()), rel=0.02
        )
        assert answer == ask(server, server.add_model("tiny.gguf", gpu_layers=0), "x" * 13_000)


def test_a_cache_that_cannot_grow_fails_that_request_alone(serving):
    with serving(90) as server:
        long = server.add_model("tiny.gguf", parameters={"batch": 64})
        answer = ask(server, long)
        ask(server, server.add_model("experts.gguf", name="pinned", pinned=True, **SMALL))

        response = server.post(COMPLETIONS, model=long, prompt="x" * 13_000, max_tokens=1)

        assert (response.status_code, response.json()["error"]["code"]) == (503, "no_room")
        assert re.search(r"cannot grow.*on TEST0.*pinned \(", response.json()["error"]["message"])
        assert ask(server, long) == answer


def test_a_cache_stops_waiting_for_room_when_its_request_has_left(serving):
    with serving(90, flags=["--debug", "--hang-timeout", "1h"]) as server:
        long = server.add_model("tiny.gguf", parameters={"batch": 64})
        busy = server.add_model("experts.gguf", **SMALL)
        answer, _ = ask(server, long), ask(server, busy)
        psutil.Process(status_of(server, busy)["pid"]).suspend()

        def num_requests():
            return len(server.http.get("/backend/requests").json()["requests"])

        def sent(model, prompt):
            return server.raw_request(COMPLETIONS, json.dumps({"model": model, "prompt": prompt}))

        with sent(busy, "x"), ThreadPoolExecutor(1) as threads:
            with sent(long, "x" * 13_000):
                server.wait_for_log(f"{long}: may not grow")  # it asks for free memory first
                bystander = threads.submit(ask, server, long)
                eventually(lambda: num_requests() == 3)

            server.wait_for_log(f"{long}: no longer waits for room")
            assert bystander.result() == answer
            server.whole("/backend/shutdown", model=busy, force=True)


def test_a_draft_model_leaves_the_whole_context_usable(serving):
    with serving(96) as server:
        model = server.add_model("tiny.gguf", draft_model="tiny.gguf", parameters={"batch": 64})
        ask(server, model)
        status = status_of(server, model)
        assert "draft_model" not in server.log
        assert status["placement"] == "all 5 layers on TEST0"
        assert 16384 <= status["context_size"] < 24576  # it is cut to what the draft model leaves
        assert status["gpu_bytes"] == pytest.approx(sum(server.held_bytes()), rel=0.02)

        assert ask(server, model, "x" * (status["context_size"] - 100))


def test_further_slots_never_take_the_margin_of_the_gpu(serving):
    with serving(24) as server, ThreadPoolExecutor(16) as clients:
        model = server.add_model("hybrid.gguf", gpu_layers=99)
        ask(server, model)
        ask(server, model, "x" * (status_of(server, model)["context_size"] - 300))
        prompts = [f"{number} " * 80 for number in range(16)]

        assert all(clients.map(lambda prompt: ask(server, model, prompt), prompts))
        assert sum(server.held_bytes()) <= 0.9 * 24 * MB


def test_doctor_passes_on_a_folder_of_all_the_miniatures(tmp_path):
    for architecture in ARCHITECTURES:
        write_miniature(tmp_path / f"{architecture}.gguf", architecture)
        # Random weights never end a turn by themselves, which doctor would rightly report.
        config = {"name": architecture, "parameters": {"model": f"{architecture}.gguf"}}
        (tmp_path / f"{architecture}.yaml").write_text(json.dumps(config | ENDING))

    result = podium("doctor", "--strict", "--json", "--models-path", tmp_path)

    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"]) == (0, True), report["findings"]
    assert [model["context_size"] for model in report["models"]] == [131072] * len(ARCHITECTURES)
