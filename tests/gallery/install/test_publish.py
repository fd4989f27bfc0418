import hashlib
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml
from gguf import GGUFReader, LlamaFileType

from gallery.errors import GalleryError
from gallery.install.installer import install, is_installed
from gallery.store.removal import remove
from tests.gallery.mock_hub import COMMIT, REPOSITORY, WEIGHTS, serving
from tests.gallery.tiny_checkpoint import CONFIG, SHAPES

INSTALLED = ["._gallery_tiny.yaml", "tiny.gguf", "tiny.yaml"]


def quietly(_progress):
    pass


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_install_leaves_weights_a_yaml_and_a_record(installed):
    assert names(installed) == INSTALLED
    assert is_installed("tiny", installed)
    assert yaml.safe_load((installed / "tiny.yaml").read_text()) == {
        "name": "tiny",
        "description": "A tiny model.",
        "parameters": {"model": "tiny.gguf", "temperature": 0.2},
    }
    file_type = GGUFReader(installed / "tiny.gguf").fields["general.file_type"].contents()
    assert file_type == LlamaFileType.MOSTLY_Q8_0


def test_the_record_has_localais_keys_and_our_version(installed):
    record = yaml.safe_load((installed / "._gallery_tiny.yaml").read_text())
    sha256 = hashlib.sha256((installed / "tiny.gguf").read_bytes()).hexdigest()
    assert record["config_file"] == (installed / "tiny.yaml").read_text()
    assert record["files"] == [{"filename": "tiny.gguf", "sha256": sha256}]
    assert record["podium"] == {
        "version": 1,
        "repository": REPOSITORY,
        "commit": COMMIT,
        "type": "q8_0",
    }


def test_progress_rises_to_the_true_totals_of_the_needed_files(first_install):
    _, progress, hub = first_install
    needed = {"config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS}
    assert {r.path.partition(f"resolve/{COMMIT}/")[2] for r in hub.requests} == needed | {""}
    totals = {
        ("downloading", "bytes"): sum(len(hub.files[name]) for name in needed),
        ("converting", "tensors"): len(SHAPES),
        ("quantising", "tensors"): len(SHAPES),
    }
    assert list(dict.fromkeys((step.stage, step.unit) for step in progress)) == list(totals)
    for (stage, _), total in totals.items():
        steps = [step for step in progress if step.stage == stage]
        assert [step.done for step in steps] == sorted(step.done for step in steps)
        assert steps[0].done < steps[-1].done == steps[-1].total == total


def test_installing_again_changes_nothing_that_the_user_edited(entry, hub, installed):
    (installed / "tiny.yaml").write_text("name: tiny\ncontext_size: 64\n")
    (installed / "tiny.gguf").write_bytes(b"my own build")
    before = contents(installed)
    assert install(entry, installed, pytest.fail) == installed / "tiny.yaml"
    assert contents(installed) == before
    assert not hub.requests


def test_a_lost_yaml_is_restored_without_a_download(entry, hub, installed):
    before = contents(installed)
    (installed / "tiny.yaml").unlink()
    assert not is_installed("tiny", installed)
    install(entry, installed, quietly)
    assert contents(installed) == before
    assert not hub.requests


@pytest.mark.slow
@pytest.mark.parametrize("lost", [["tiny.gguf"], ["tiny.gguf", "._gallery_tiny.yaml"]])
def test_lost_weights_are_restored_under_the_users_yaml(entry, hub, installed, lost):
    (installed / "tiny.yaml").write_text("name: tiny\nparameters: {model: tiny.gguf, top_k: 1}\n")
    before = contents(installed)
    for name in lost:
        (installed / name).unlink()
    install(entry, installed, quietly)
    assert contents(installed) == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tiny.gguf", "weights of my own"),
        ("tiny.yaml", "name: tiny\nparameters: {model: other.gguf}"),
        ("tiny.yaml", "name: [broken"),
        ("team.yml", "- name: large\n- name: tiny"),
    ],
)
def test_the_users_own_files_stop_an_install_before_it_downloads(entry, hub, folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(GalleryError, match=name):
        install(entry, folder, quietly)
    assert contents(folder) == {name: text.encode()}
    assert not hub.requests


@pytest.mark.parametrize("name", ["../tiny", "{outside}/tiny", "a\\b", ".hidden", "", "x" * 300])
def test_names_cannot_leave_the_folder(entry, hub, folder, tmp_path, name):
    name = name.format(outside=tmp_path)
    with pytest.raises(GalleryError, match="cannot name"):
        install(entry.model_copy(update={"name": name}), folder, quietly)
    with pytest.raises(GalleryError, match="cannot name"):
        remove(name, folder)
    assert not is_installed(name, folder)
    assert list(tmp_path.rglob("*")) == [folder]


@pytest.mark.parametrize(
    ("status", "error_code", "way_out"),
    [
        (401, "", "HF_TOKEN"),
        (401, "GatedRepo", "terms"),
        (403, "GatedRepo", "terms"),
        (403, "", "proxy or mirror"),
        (404, "", "HF_ENDPOINT"),
        (503, "", "later"),
    ],
)
def test_a_hubs_refusal_is_explained(entry, hub, folder, status, error_code, way_out):
    hub.status, hub.error_code = status, error_code
    with pytest.raises(GalleryError, match=f"{REPOSITORY}.*{status}.*{way_out}"):
        install(entry, folder, quietly)
    assert names(folder) == []


def test_an_unreachable_hub_is_explained(entry, hub, folder, monkeypatch):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))  # never listens, so connections are refused
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        with pytest.raises(GalleryError, match=r"Check the network.*HF_ENDPOINT"):
            install(entry, folder, quietly)


def test_a_full_disk_is_noticed_before_the_download(entry, hub, folder, monkeypatch):
    free = len(hub.files[WEIGHTS]) * 3 // 2  # the download would fit, but not its conversion
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(GalleryError, match="MB free"):
        install(entry, folder, quietly)
    assert not hub.weights_requests()


def test_a_folder_that_cannot_be_made_is_explained(entry, hub, folder):
    (folder / "file").touch()
    with pytest.raises(GalleryError, match="Not a directory"):
        install(entry, folder / "file" / "models", quietly)


def test_small_files_are_checked_too(entry, hub, folder):
    hub.served_instead["config.json"] = hub.files["config.json"].replace(b"128", b"129")
    with pytest.raises(GalleryError, match=r"config\.json does not match its checksum"):
        install(entry, folder, quietly)


def test_an_unknown_architecture_is_refused_before_the_weights_are_fetched(entry, hub, folder):
    hub.files["config.json"] = json.dumps(CONFIG | {"architectures": ["MambaModel"]}).encode()
    with pytest.raises(GalleryError, match="architecture MambaModel"):
        install(entry, folder, quietly)
    assert not hub.weights_requests()
    assert names(folder) == []


def test_the_token_goes_to_the_hub_and_does_not_follow_a_redirect(entry, hub, folder):
    with serving(hub.files) as storage:
        hub.redirect_files_to, storage.status = storage.url, 503
        with pytest.raises(GalleryError, match="503"):
            install(entry, folder, quietly)
    assert {request.authorization for request in hub.requests} == {"Bearer test-token"}
    assert {request.authorization for request in storage.requests} == {None}


@pytest.mark.slow
def test_a_broken_install_resumes(entry, hub, folder, first_install):
    hub.weights_break_at = 100_000
    with pytest.raises(GalleryError, match="will resume"):
        install(entry, folder, quietly)
    assert names(folder) == [".install-tiny"]
    stray = folder / ".install-tiny/files/checkpoint/chat_template.jinja"
    stray.write_text("from an older commit")

    hub.weights_break_at, hub.requests = None, []
    install(entry, folder, quietly)
    assert [r.range for r in hub.requests if "/resolve/" in r.path] == ["bytes=100000-"]
    assert contents(folder) == contents(first_install[0])


KILLED_INSTALL = """
import os, pathlib, signal, sys
from gallery.entry import Entry
from gallery.install import install

def die_in_stage(progress):
    if progress.stage == sys.argv[3] and progress.done > progress.total / 2:
        os.kill(os.getpid(), signal.SIGKILL)

install(Entry.model_validate_json(sys.argv[1]), pathlib.Path(sys.argv[2]), die_in_stage)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["downloading", "converting", "quantising"])
def test_a_killed_install_shows_no_model_and_can_be_repeated(
    entry, hub, folder, first_install, stage
):
    command = [sys.executable, "-c", KILLED_INSTALL, entry.model_dump_json(), folder, stage]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert names(folder) == [".install-tiny"]
    install(entry, folder, quietly)
    assert contents(folder) == contents(first_install[0])


def test_a_second_install_waits_for_the_first_and_a_removal_is_refused(
    entry, hub, folder, first_install
):
    first_is_busy, second_waits = threading.Event(), threading.Event()

    def hold(_progress):
        first_is_busy.set()
        assert second_waits.wait(30)

    stages = []

    def note(progress):
        stages.append(progress.stage)
        second_waits.set()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(install, entry, folder, hold)
        assert first_is_busy.wait(30)
        with pytest.raises(GalleryError, match="is being installed"):
            remove("tiny", folder)
        assert install(entry, folder, note) == first.result()
    assert stages == ["waiting"]
    assert len(hub.weights_requests()) == 1
    assert contents(folder) == contents(first_install[0])
