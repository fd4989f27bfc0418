"""The memory that an entry needs, told before its download, against the doctor's word after it."""

import json
import os

import pytest

from orchestrator.service.doctor.memory import format_bytes
from tests.gallery.mock_hub import serving
from tests.gallery.sites import host, model, model_requests, publish
from tests.support.models.miniature import write_miniature
from tests.support.models.projector import write_projector
from tests.support.server import podium, running_server

pytestmark = pytest.mark.slow

ARCHITECTURES = ["qwen35", "gemma3", "qwen3moe"]


def split_in_two(path):
    import gguf

    reader = gguf.GGUFReader(path)
    most = len(reader.tensors) // 2 + 1
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path.with_name("split.gguf"), architecture, split_max_tensors=most)
    for field in reader.fields.values():
        if not field.name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(field.name, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(path.parent.glob("split-*.gguf"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    made = tmp_path_factory.mktemp("made")
    with serving({}) as site:

        def hosted(path):
            return host(site, path.name, path.read_bytes())

        paths = {name: made / f"{name}.gguf" for name in ARCHITECTURES}
        for name, path in paths.items():
            write_miniature(path, name, context_length=4096, width=256)
        projector = made / "mmproj-eyes.gguf"
        write_projector(projector, paths["gemma3"], "gemma3")
        entries = [model(name, hosted(path)) for name, path in paths.items()]
        seeing = [*map(hosted, split_in_two(paths["gemma3"])), hosted(projector)]
        entries.append(model("seeing", *seeing, mmproj=projector.name))
        entries.append(model("vast", hosted(paths["qwen3moe"]), context_size=2**31 - 1))
        entries.append(model("page", host(site, "page.gguf", b"<html>Sign in</html>")))
        publish(site, *entries)
        yield site


@pytest.fixture(scope="module")
def variables(site, tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("cache"))
    return os.environ | {"PODIUM_GALLERIES": f"{site.url}/index.yaml", "XDG_CACHE_HOME": cache}


@pytest.fixture(scope="module")
def server(tmp_path_factory, variables):
    with running_server(tmp_path_factory.mktemp("models"), env=variables) as server:
        yield server


def forecast(server, name):
    return server.http.get("/models/memory", params={"id": name}).raise_for_status().json()


def test_it_agrees_with_the_doctor_and_reads_only_headers(site, server, variables, tmp_path):
    names, folder = [*ARCHITECTURES, "seeing"], ["--models-path", tmp_path]
    site.requests.clear()

    forecasts = {name: forecast(server, name) for name in names}
    shown = podium("models", "show", "seeing", *folder, env=variables).stdout

    for request in model_requests(site):
        if "mmproj" not in request.path:
            assert int(request.range.split("-")[1]) < len(site.files[request.path[1:]]) / 2
    assert podium("models", "install", *names, *folder, env=variables).returncode == 0
    report = json.loads(podium("doctor", "--no-load", "--json", *folder).stdout)
    assert {
        one["name"]: (one["memory_bytes"], one["context_size"], True) for one in report["models"]
    } == {
        name: (one["memory_bytes"], one["context_size"], one["fits"])
        for name, one in forecasts.items()
    }
    assert forecasts["seeing"]["memory_bytes"] > forecasts["gemma3"]["memory_bytes"]
    size = format_bytes(forecasts["seeing"]["memory_bytes"])
    assert f"Memory   {size} at a context of 4,096 tokens. It fits here" in shown


def test_what_cannot_fit_or_be_read_says_so(site, server, monkeypatch):
    assert forecast(server, "vast")["fits"] is False
    assert "is not a GGUF file" in forecast(server, "page")["summary"]
    assert server.http.get("/models/memory?id=absent").status_code == 400

    monkeypatch.setattr(site, "honours_range", False)
    site.requests.clear()
    unread = forecast(server, "seeing")

    assert (unread["fits"], len(model_requests(site))) == (None, 1)
    assert "sends only whole files" in unread["summary"]
