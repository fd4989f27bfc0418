"""Two real nodes. The head shares the controller's folder, and the other has its own."""

import os
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import psutil
import pytest

from bench.harness.local_ray import is_sealed, local_ray
from tests.gallery.mock_hub import serving
from tests.gallery.sites import host
from tests.support.models.media import needs
from tests.support.models.puppet import write_puppet
from tests.support.remote import SAMPLED, replicas_of, write_certificate
from tests.support.server import ASCII_LOCALE, CHAT, HELLO, running_server
from tests.support.streams import add_noisy, streaming
from tests.support.waiting import eventually

pytestmark = [
    *needs("ray"),
    pytest.mark.ray,
    pytest.mark.skipif(not is_sealed(), reason="runs only with no network: make test-ray"),
]

HEAD_BYTES, OTHER_BYTES = 900_000_000, 2_000_000_000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    own = tmp_path_factory.mktemp("node")
    cert, key = write_certificate(own, "podium-worker")
    tls = {"PODIUM_WORKER_TLS_CERT": str(cert), "PODIUM_WORKER_TLS_KEY": str(key)}
    with local_ray() as ray:

        def add_other():
            variables = {"PODIUM_MODELS_PATH": str(own)} | tls | ASCII_LOCALE
            cluster.other = ray.add_node(2, OTHER_BYTES, 1, **variables)

        head = ray.add_node(2, HEAD_BYTES, **tls)
        cluster = SimpleNamespace(address=ray.address, head=head, own=own, cert=cert)
        cluster.add_other = add_other
        add_other()
        yield cluster


@contextmanager
def controller(cluster, folder, *flags):
    folder.mkdir(exist_ok=True)
    with running_server(folder, "--ray", cluster.address, "--room-timeout", "0", *flags) as server:
        yield server


@pytest.fixture
def server(cluster, tmp_path):
    with controller(cluster, tmp_path) as server:
        yield server


def add_everywhere(cluster, server, script, **config):
    file = f"{script[0]}.gguf"
    for folder in (server.folder, cluster.own):
        if not (folder / file).exists():
            write_puppet(folder / file, script)
    return server.add_model(file, **{"gpus": 0} | config)


def is_on(node, replica):
    return replica["node"].endswith(node.node_id[:6])


def refusal(server, model):
    response = server.post(CHAT, model=model, messages=HELLO)
    assert response.status_code == 503, response.text
    return response.json()["error"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_are_placed_by_memory_and_gpus(cluster, server):
    large = add_everywhere(cluster, server, ["Large"], cache_tokens=800_000, context_size=512)
    on_gpu = add_everywhere(cluster, server, ["Gpu"], gpus=None)

    assert [server.chat(model).text for model in (large, on_gpu)] == ["Large", "Gpu"]

    (big,), (accelerated,) = replicas_of(server, large), replicas_of(server, on_gpu)
    assert HEAD_BYTES < big["estimated_bytes"] < OTHER_BYTES
    assert is_on(cluster.other, big)
    assert is_on(cluster.other, accelerated)
    visible = [psutil.Process(one["pid"]).environ() for one in (big, accelerated)]
    assert [variables["CUDA_VISIBLE_DEVICES"] for variables in visible] == ["", "0"]
    assert f'node="{big["node"]}"' in server.http.get("/metrics").text
    assert server.workers() == []


def test_a_node_with_an_ascii_locale_loads_a_file_with_accents(cluster, server):
    model = add_everywhere(cluster, server, ["Été"], gpus=None)

    assert server.chat(model).text == "Été"
    assert is_on(cluster.other, *replicas_of(server, model))


def test_with_no_room_left_an_idle_model_goes_or_the_numbers_are_given(cluster, server):
    pinned, idle, last = (
        add_everywhere(cluster, server, ["Hi"], threads=2, pinned=flag) for flag in (1, 0, 1)
    )
    for model in (pinned, idle, last):
        assert server.chat(model).text == "Hi"
    assert f"{idle}: unloaded to make room for {last}" in server.log

    error = refusal(server, idle)

    assert error["code"] == "no_room"
    assert "it needs 2 CPUs and 15" in error["message"]
    assert "Free on its 2 nodes together: 0 CPUs, 1 GPUs and 2,5" in error["message"]
    assert "The largest node has 2 CPUs, 1 GPUs and 2,000 MB" in error["message"]


def test_nodes_fetch_and_check_files_or_say_that_they_lack_them(cluster, server, tmp_path_factory):
    weights = write_puppet(cluster.own / "only-there.gguf", ["Here"]).read_bytes()
    with serving({}) as site:
        file = host(site, "fetched.gguf", weights)
        fetched = server.add_model("fetched.gguf", download_files=[file], replicas=2, gpus=0)
        assert server.chat(fetched).text == "Here"
        eventually(lambda: len(replicas_of(server, fetched)) == 2)
        assert (cluster.own / "fetched.gguf").read_bytes() == weights

        wrong = file | {"filename": "wrong.gguf", "sha256": "0" * 64}
        spoilt = server.add_model("wrong.gguf", download_files=[wrong], backend="llama", gpus=0)
        assert "does not match" in refusal(server, spoilt)["message"]
        assert not (cluster.own / "wrong.gguf").exists()

    message = refusal(server, server.add_model("absent.gguf", backend="llama", gpus=0))["message"]
    for node, folder in ((cluster.head, server.folder), (cluster.other, cluster.own)):
        assert f"{node.node_id[:6]}: It has no file {folder}/absent.gguf" in message
    only_there = server.add_model("only-there.gguf", gpus=0)
    assert server.chat(only_there).text == "Here"
    assert is_on(cluster.other, *replicas_of(server, only_there))


def test_a_node_gets_a_file_with_no_address_from_the_controller(cluster, server):
    model = server.add_puppet(["Sent"], {"gpus": 1})

    assert server.chat(model).text == "Sent"
    assert is_on(cluster.other, *replicas_of(server, model))


def test_controllers_share_a_cluster_and_a_dead_one_leaves_no_worker(cluster, server):
    tls = ("--worker-tls-ca", cluster.cert, "--worker-tls-name", "podium-worker")
    with controller(cluster, server.folder, *tls) as second:
        model = add_everywhere(cluster, server, ["Hi"], threads=2)
        assert server.chat(model).text == second.chat(model).text == "Hi"
        (ours,), (theirs,) = replicas_of(server, model), replicas_of(second, model)
        assert "--tls" in psutil.Process(theirs["pid"]).cmdline()

        second.process.kill()

        eventually(lambda: is_gone(theirs["pid"]))
    assert server.chat(add_everywhere(cluster, server, ["Room"], threads=2)).text == "Room"
    assert not is_gone(ours["pid"])


def test_a_certificate_for_another_name_is_not_taken_for_a_hang(cluster, tmp_path):
    with controller(cluster, tmp_path, "--worker-tls-ca", cluster.cert) as server:
        error = refusal(server, add_everywhere(cluster, server, ["Hi"], backend="llama"))

    assert "cannot be reached at 127.0.0.1:" in error["message"]


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_streams_go_on_exactly_when_their_node_dies_and_the_replica_is_replaced(
    cluster, server, fate
):
    model = add_noisy(server, replicas=2, gpus=0)
    if not (cluster.own / "noisy.gguf").exists():
        os.link(server.folder / "noisy.gguf", cluster.own / "noisy.gguf")
    with streaming(server, model, **SAMPLED) as undisturbed:
        undisturbed.read()
    eventually(lambda: len(replicas_of(server, model)) == 2)
    assert sorted(is_on(cluster.other, one) for one in replicas_of(server, model)) == [False, True]
    roots = [
        psutil.Process(p.process.pid) for some in cluster.other.all_processes.values() for p in some
    ]
    doomed = [*roots, *(child for root in roots for child in root.children(recursive=True))]

    try:
        with ExitStack() as stack:  # so many that the replica with their prefix is much busier
            streams = [stack.enter_context(streaming(server, model, **SAMPLED)) for _ in range(4)]
            for process in doomed:
                getattr(process, fate)()
            for stream in streams:
                stream.read()

        assert [stream.text for stream in streams] == [undisturbed.text] * 4
        assert any("worker_restarted" in stream.warning_codes for stream in streams)
        eventually(
            lambda: [is_on(cluster.head, one) for one in replicas_of(server, model)] == [True] * 2
        )
    finally:
        for process in doomed:
            if not is_gone(process.pid):
                process.kill()
    if fate == "kill":
        cluster.add_other()
