"""A `podium worker` that starts with no models folder, and a controller that has the files."""

import json
import math
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import gguf
import psutil
import pytest

from tests.gallery.mock_hub import serving
from tests.gallery.sites import host
from tests.support.models.gptq import tiny_gptq
from tests.support.models.projector import write_projector
from tests.support.models.puppet import write_puppet
from tests.support.narrow_link import NarrowLink
from tests.support.remote import TOKEN, replicas_of, running_worker
from tests.support.server import CHAT, HELLO, podium, running_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SIZE = 40_000_000
SLOW = 300_000  # bytes in a second
HANG_SECONDS = 3


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with running_worker(tmp_path_factory.mktemp("box") / "new/models") as worker:
        yield worker


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controller")
    with running_server(folder, *TOKEN, "--hang-timeout", str(HANG_SECONDS)) as server:
        yield server


@pytest.fixture
def link(box):
    with closing(NarrowLink(box.address)) as link:
        yield link


@pytest.fixture(autouse=True)
def _free_the_box(server):
    yield
    for worker in server.http.get("/backend/ps").json()["workers"]:
        server.post("/backend/shutdown", model=worker["name"], force=True)


def add_large(server, link, name):
    """The link stops half way through its file."""
    file = write_puppet(server.folder / f"{name}.gguf", ["Hi"])
    with file.open("ab") as padded:  # llama.cpp reads nothing after the last tensor
        padded.write(random.Random(name).randbytes(SIZE - padded.tell()))
    link.limit_bytes = SIZE // 2
    return server.add_model(file.name, worker=link.address)


def ask(server, model):
    return server.whole(CHAT, model=model, messages=HELLO)["choices"][0]["message"]["content"]


def start_and_leave(server, model, when):
    with server.raw_request(CHAT, json.dumps({"model": model, "messages": HELLO})):
        eventually(when)
    eventually(lambda: not server.http.get("/backend/requests").json()["requests"])


def test_an_empty_box_answers_and_follows_a_replaced_file(server, box):
    (server.folder / "sub").mkdir()
    file = write_puppet(server.folder / "sub/hi.gguf", ["Hi"])
    model = server.add_model("sub/hi.gguf", worker=box.address)

    assert server.chat(model).text == "Hi"
    assert (box.folder / "sub/hi.gguf").read_bytes() == file.read_bytes()
    assert server.workers() == []
    for end in (server, box):
        end.wait_for_log(r"fetching [\d.]+ MB of model files\n(.*\n)*.*fetched and verified")

    write_puppet(server.folder / "new.tmp", ["Ho"]).replace(file)
    assert ask(server, model) == "Ho"


def test_a_split_model_is_loaded_with_its_projector_and_its_draft(server, box, monkeypatch):
    (folder := server.folder / "parts").mkdir()
    write_projector(folder / "eyes.gguf", write_puppet(folder / "draft.gguf", ["Hi"]))
    monkeypatch.setattr(gguf, "GGUFWriter", partial(gguf.GGUFWriter, split_max_tensors=5))
    write_puppet(folder / "m.gguf", ["Hi"])
    others = {"mmproj": "parts/eyes.gguf", "draft_model": "parts/draft.gguf"}
    model = server.add_model("parts/m-00001-of-00003.gguf", worker=box.address, **others)

    assert ask(server, model) == "Hi"
    assert len(list(box.folder.glob("parts/*.gguf"))) == 5


def test_a_gptq_folder_is_sent_as_its_import_of_which_the_box_keeps_one(server, box):
    folder = tiny_gptq(server.folder / "packed")
    model = server.add_model(folder.name, worker=box.address)
    first = server.complete(model, "the", max_tokens=2, temperature=0).text

    (folder / "config.json").touch()
    assert server.complete(model, "the", max_tokens=2, temperature=0).text == first
    assert len(list(box.folder.glob(".imported/*/*.gguf"))) == 1
    assert not (box.folder / folder.name).exists()


def test_the_controller_downloads_a_file_only_if_the_box_lacks_it(server, box):
    weights = write_puppet(box.folder / "there.gguf", ["Here"]).read_bytes()
    with serving({}) as site:
        there, hosted = (
            server.add_model(name, worker=box.address, download_files=[host(site, name, weights)])
            for name in ("there.gguf", "hosted.gguf")
        )
        assert (ask(server, there), site.requests) == ("Here", [])
        assert ask(server, hosted) == "Here"
        (loaded,) = replicas_of(server, hosted)

    write_puppet(server.folder / "new.tmp", ["New"]).replace(server.folder / "hosted.gguf")
    assert ask(server, hosted) == "New"
    assert replicas_of(server, hosted)[0]["pid"] != loaded["pid"]


def test_a_slow_transfer_is_no_hang_and_outlives_its_client(server, box, link):
    model, local = add_large(server, link, "slow"), server.add_puppet(["Near"])
    link.bytes_per_second, link.limit_bytes = SLOW, math.inf
    start_and_leave(server, model, lambda: link.num_bytes > SLOW)

    assert ask(server, local) == "Near"
    table = podium("ps", "--address", server.url.removeprefix("http://")).stdout
    assert re.search(rf"{model} +fetching .* \d+ of 40 MB fetched", table)
    eventually(lambda: link.num_bytes > SLOW * (HANG_SECONDS + 1))
    assert not (box.folder / "slow.gguf").exists()

    link.bytes_per_second = math.inf
    eventually(lambda: replicas_of(server, model))
    assert link.num_bytes < SIZE * 1.01


@pytest.mark.parametrize("fault", ["cut", "killed"])
def test_waiting_requests_see_a_broken_transfer_resume(server, link, fault):
    model = add_large(server, link, fault)
    with ThreadPoolExecutor(3) as threads:
        answers = [threads.submit(ask, server, model) for _ in range(3)]
        eventually(lambda: link.is_stopped)
        if fault == "killed":
            psutil.Process(replicas_of(server, model, "fetching")[0]["pid"]).kill()
            server.wait_for_log(f"{model}: The transfer broke off")
        link.cut()

    assert [answer.result() for answer in answers] == ["Hi"] * 3
    assert link.num_bytes < SIZE * 1.25


def test_a_stall_is_an_error_and_the_next_request_resumes(server, link):
    model = add_large(server, link, "stalled")

    refusal = server.post(CHAT, model=model, messages=HELLO)
    link.cut()

    assert refusal.status_code == 503
    assert f"made no progress for {HANG_SECONDS} seconds" in refusal.text
    assert ask(server, model) == "Hi"
    assert link.num_bytes < SIZE * 1.25


def test_another_controller_resumes_what_a_killed_one_began(server, link):
    model = add_large(server, link, "orphan")
    with running_server(server.folder, *TOKEN) as first:
        start_and_leave(first, model, lambda: link.is_stopped)
        first.process.kill()
    link.cut()

    assert ask(server, model) == "Hi"
    assert link.num_bytes < SIZE * 1.25
    server.wait_for_log(f"{model}: .*resuming after")


def test_a_transfer_that_no_client_waits_for_makes_way(server, link):
    left = add_large(server, link, "left")
    write_puppet(server.folder / "urgent.gguf", ["Now"])
    urgent = server.add_model("urgent.gguf", worker=link.address)
    link.bytes_per_second = SLOW
    start_and_leave(server, left, lambda: replicas_of(server, left, "fetching"))

    assert ask(server, urgent) == "Now"
    assert f"{left}: the transfer to {link.address} was paused to make room" in server.log
