"""A prompt that was read once is on disk after its worker has gone, however that went."""

import pytest

from tests.support.engine_rig import words
from tests.support.models.miniature import write_miniature
from tests.support.server import CHAT, running_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def ask(server, model, system):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Go on."}]
    reply = server.whole(CHAT, model=model, messages=messages, max_tokens=8)
    codes = [warning["code"] for warning in reply["warnings"]]
    return reply["choices"][0]["message"]["content"], reply["timings"]["cache_n"], codes


def test_prompts_outlive_a_swap_a_kill_and_a_restart(tmp_path):
    models, cache, system = tmp_path / "models", tmp_path / "cache", words(1000)
    models.mkdir()
    flags = ("--prompt-cache", cache, "--single-active-backend")
    with running_server(models, *flags) as server:
        names = [
            server.add_model(write_miniature(models / f"{kind}.gguf", kind).name, name=kind)
            for kind in ("qwen35", "gemma4", "qwen3moe")
        ]
        cold = {name: ask(server, name, system) for name in names}
        swapped = ask(server, "qwen35", system)
        num_checkpoints = len(list(cache.rglob("*.state")))
        ask(server, "qwen35", short := words(100))
        eventually(lambda: len(list(cache.rglob("*.state"))) > num_checkpoints)
        server.workers()[0].kill()
        assert ask(server, "qwen35", short)[1] > 100
        ask(server, "qwen35", last := words(1000))
    with running_server(models, *flags) as server:
        assert ask(server, "qwen35", last)[1] > 1000
        restarted = {name: ask(server, name, system) for name in names}
        server.wait_for_log(r"model=qwen3moe .* disk_tokens=10\d\d ")

    assert [num_cached for _, num_cached, _ in cold.values()] == [0, 0, 0]
    for name, (text, num_cached, codes) in [("qwen35", swapped), *restarted.items()]:
        assert (text, num_cached > 1000, codes) == (cold[name][0], True, [])


@pytest.fixture
def add(server):
    file = server.folder / "miniature.gguf"
    if not file.exists():
        write_miniature(file, "qwen3moe")
    return lambda **config: server.add_model(file.name, **config)


def test_localais_keys_name_a_folder_and_spare_a_file_that_is_there(server, add):
    (server.folder / "session").write_text("LocalAI's")
    writer, system = add(prompt_cache_path="session", prompt_cache_all=True), words(300)
    ask(server, writer, system)
    server.post("/backend/shutdown", model=writer)
    entries = sorted(server.folder.glob("session.d/*/*/*.kv"))
    reader = add(prompt_cache_path="/session", prompt_cache_ro=True)

    assert ask(server, reader, system)[1] > 300
    ask(server, reader, words(300))
    server.post("/backend/shutdown", model=reader)
    assert sorted(server.folder.glob("session.d/*/*/*.kv")) == entries
    assert (server.folder / "session").read_text() == "LocalAI's"
    for entry in entries:
        entry.write_bytes(b"")
    assert ask(server, reader, system)[1:] == (0, ["prompt_cache_failed"])
    server.wait_for_log("had a damaged entry")


@pytest.mark.parametrize("path", ["../{outside}/cache", "link/cache"])
def test_a_path_cannot_lead_out_of_the_models_folder(server, add, tmp_path, path):
    (server.folder / "link").unlink(missing_ok=True)
    (server.folder / "link").symlink_to(tmp_path)
    model = add(prompt_cache_path=path.format(outside=tmp_path.name))

    assert ask(server, model, words(100))[2] == ["ignored_key"]
    server.post("/backend/shutdown", model=model)
    assert not list(tmp_path.iterdir())
