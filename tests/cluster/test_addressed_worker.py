"""`podium worker`, and a YAML that names it."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from backends.protocol import worker_pb2 as pb
from backends.protocol.worker_pb2_grpc import WorkerStub
from tests.support.models.puppet import write_puppet
from tests.support.nginx import free_port
from tests.support.remote import SAMPLED, TOKEN, replicas_of, running_worker, write_certificate
from tests.support.server import CHAT, HELLO, podium, running_server
from tests.support.streams import add_endless, add_noisy, streaming
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with running_worker(tmp_path_factory.mktemp("box")) as worker:
        write_puppet(worker.folder / "hi.gguf", ["Hi", " there"])
        write_puppet(worker.folder / "bye.gguf", ["Bye"])
        yield worker


@pytest.fixture
def server(tmp_path):
    with running_server(tmp_path, *TOKEN) as server:
        yield server


def refusal(server, model):
    response = server.post(CHAT, model=model, messages=HELLO)
    assert response.status_code == 503, response.text
    return response.json()["error"]["message"]


def test_a_model_whose_file_is_only_there_answers_and_shows_its_node(server, box):
    model = server.add_model("hi.gguf", worker=box.address)

    assert server.chat(model).text == "Hi there"

    (replica,) = replicas_of(server, model)
    assert (replica["node"], replica["backend"]) == (box.address, "llama-cpp")
    assert replica["resident_bytes"] > 10e6
    assert server.workers() == []
    assert (
        f'podium_workers{{model="{model}",node="{box.address}"}} 1'
        in server.http.get("/metrics").text
    )
    assert box.address in podium("ps", "--address", server.url.removeprefix("http://")).stdout
    assert podium("doctor", "--models-path", server.folder).returncode == 0


def test_models_take_turns_on_one_worker(server, box):
    hi, bye = (server.add_model(file, worker=box.address) for file in ("hi.gguf", "bye.gguf"))

    assert [server.chat(model).text for model in (hi, bye, hi)] == ["Hi there", "Bye", "Hi there"]


def test_a_busy_model_that_makes_way_does_not_come_back_unasked(server, box):
    write_puppet(box.folder / "endless.gguf", ["la", "-di"], loop=True)
    endless = server.add_model("endless.gguf", worker=box.address, context_size=32_000)
    bye = server.add_model("bye.gguf", worker=box.address)

    with ThreadPoolExecutor(1) as threads:
        with streaming(server, endless):
            answer = threads.submit(server.chat, bye)
            eventually(lambda: replicas_of(server, bye, "waiting"))
            # Another model's second replica shows that the autoscaler has been round since.
            server.chat(pair := server.add_puppet(["Hi"], {"replicas": 2}))
            eventually(lambda: len(replicas_of(server, pair)) == 2)
            assert replicas_of(server, endless, "waiting") == []
        assert answer.result().text == "Bye"


def test_the_worker_is_one_controllers_until_that_dies(server, box, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("other"), *TOKEN) as other:
        other.chat(other.add_model("bye.gguf", worker=box.address))
        model = server.add_model("hi.gguf", worker=box.address)
        assert "in use by another controller" in refusal(server, model)

        other.process.kill()

        assert server.chat(model).text == "Hi there"


def test_each_mistake_is_named(server, box, tmp_path_factory):
    absent = server.add_model("absent.gguf", worker=box.address)
    assert f"On {box.address}: There is no file absent.gguf" in refusal(server, absent)
    other_engine = server.add_model("hi.gguf", worker=box.address, backend="piper")
    assert "runs llama-cpp, but" in refusal(server, other_engine)
    for flags, says in ((), "--worker-token of"), (("--worker-token", "x"), "another token"):
        with running_server(tmp_path_factory.mktemp("other"), *flags) as other:
            assert says in refusal(other, other.add_model("hi.gguf", worker=box.address))
    assert "PODIUM_WORKER_TOKEN" in podium("worker").stderr
    taken = podium("worker", *TOKEN, "--listen", box.address, "--models-path", box.folder)
    assert f"Cannot listen on {box.address}" in taken.stderr


@pytest.mark.parametrize("metadata", [(), [("authorization", "Bearer secre")]])
def test_no_call_works_without_the_token(box, metadata):
    options = [("grpc.enable_http_proxy", 0)]
    with (
        grpc.insecure_channel(box.address, options) as channel,
        pytest.raises(grpc.RpcError) as error,
    ):
        WorkerStub(channel).Inspect(pb.LoadRequest(), metadata=metadata, wait_for_ready=True)

    assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_reply_goes_on_exactly_when_the_worker_is_killed(server):
    with running_worker(server.folder) as box:
        model = add_noisy(server, worker=box.address)
        with streaming(server, model, **SAMPLED) as undisturbed:
            undisturbed.read()

        with streaming(server, model, **SAMPLED) as stream:
            psutil.Process(replicas_of(server, model)[0]["pid"]).kill()
            stream.read()

    assert stream.text == undisturbed.text
    assert "worker_restarted" in stream.warning_codes


def test_a_reply_fails_by_the_second_death_of_its_worker(server):
    with running_worker(server.folder) as box:
        model = add_endless(server, worker=box.address)

        with streaming(server, model) as stream:
            first = replicas_of(server, model)[0]["pid"]
            psutil.Process(first).kill()

            def successors():
                replicas = replicas_of(server, model)
                return [one for one in replicas if one["pid"] != first and one["generated_tokens"]]

            eventually(successors)
            psutil.Process(successors()[0]["pid"]).kill()
            stream.read()

    assert "died 2 times" in stream.chunks[-1]["error"]["message"]


def test_of_several_addresses_one_that_is_down_is_passed_over(server, box):
    with running_worker(box.folder) as second:
        addresses = [f"127.0.0.1:{free_port()}", box.address, second.address]
        model = server.add_model("hi.gguf", worker=addresses)

        assert server.chat(model).text == "Hi there"

        eventually(lambda: {one["node"] for one in replicas_of(server, model)} == {*addresses[1:]})


def test_tls_checks_the_workers_certificate(box, tmp_path):
    cert, key = write_certificate(tmp_path, "gpu-box")
    stranger, _ = write_certificate(box.folder, "gpu-box")
    flags = (*TOKEN, "--worker-tls-name", "gpu-box", "--worker-tls-ca")
    with running_worker(box.folder, "--worker-tls-cert", cert, "--worker-tls-key", key) as secure:
        with running_server(tmp_path, *flags, cert) as server:
            model = server.add_model("hi.gguf", worker=secure.address)
            assert server.chat(model).text == "Hi there"
        with running_server(tmp_path, *flags, stranger) as server:
            assert "CERTIFICATE_VERIFY_FAILED" in refusal(server, model)


def test_a_prompt_cache_lies_in_the_workers_own_folder(server, box):
    model = server.add_model("hi.gguf", worker=box.address, prompt_cache_path="prompts")
    messages = [{"role": "user", "content": "Say hi. " * 40}]
    server.whole(CHAT, model=model, messages=messages)
    server.post("/backend/shutdown", model=model)

    assert server.whole(CHAT, model=model, messages=messages)["timings"]["prompt_n"] == 1
    assert ((box.folder / "prompts").exists(), (server.folder / "prompts").exists()) == (
        True,
        False,
    )
