"""Entries and hub repositories that change after an index was written, or after an install."""

import hashlib

import pytest

from gallery.errors import GalleryError
from gallery.install.installer import is_installed
from gallery.store.removal import remove
from tests.gallery.mock_hub import COMMIT
from tests.gallery.sites import WEIGHTS, config, host, model, publish, quietly, tree


def on_hub(filename, revision="main", content=WEIGHTS):
    uri = f"huggingface://owner/tiny@{revision}/{filename}"
    return {"filename": filename, "uri": uri, "sha256": hashlib.sha256(content).hexdigest()}


def test_a_pinned_file_is_fetched_at_its_commit(hub, site, installer):
    hub.files = {"m.gguf": WEIGHTS}
    publish(site, model("m", on_hub("m.gguf", COMMIT)))
    installer.install("m", quietly)
    assert {request.path for request in hub.requests} == {f"/owner/tiny/resolve/{COMMIT}/m.gguf"}


@pytest.mark.parametrize("revision", ["main", COMMIT, "dead" * 10])
def test_a_moved_file_is_found_by_its_checksum(hub, site, installer, folder, caplog, revision):
    hub.files = {"other.gguf": b"other", "new/M.gguf": WEIGHTS}
    publish(site, model("m", on_hub("m.gguf", revision)))
    installer.install("m", quietly)
    assert (folder / "m.gguf").read_bytes() == WEIGHTS
    assert "Taking new/M.gguf" in caplog.text


def test_a_file_that_was_replaced_is_explained(hub, site, installer, folder):
    hub.files = {"M.gguf": b"made again"}
    publish(site, model("m", on_hub("m.gguf")))
    with pytest.raises(GalleryError, match=r"404.*replaced it.*podium models install owner/tiny"):
        installer.install("m", quietly)
    assert tree(folder) == []


def test_an_install_outlives_its_entrys_file_and_is_mended_with_the_new_one(
    hub, site, installer, folder
):
    hub.files = {"old.gguf": WEIGHTS, "new.gguf": b"new"}
    publish(site, model("m", on_hub("old.gguf")))
    installer.install("m", quietly)
    publish(site, model("m", on_hub("new.gguf", COMMIT, b"new")))

    installer.install("m", quietly)
    assert config(folder, "m")["parameters"]["model"] == "old.gguf"
    assert not (folder / "new.gguf").exists()

    (folder / "old.gguf").unlink()
    installer.install("m", quietly)
    assert config(folder, "m")["parameters"]["model"] == "new.gguf"
    assert is_installed("m", folder)
    remove("m", folder)
    assert tree(folder) == []


def test_pinning_an_entry_keeps_a_file_that_the_user_replaced(hub, site, installer, folder):
    hub.files = {"m.gguf": WEIGHTS}
    notes = host(site, "notes.txt", b"notes")
    publish(site, model("m", on_hub("m.gguf"), notes))
    installer.install("m", quietly)
    (folder / "m.gguf").write_bytes(b"mine")
    (folder / "notes.txt").unlink()

    publish(site, model("m", on_hub("m.gguf", COMMIT), notes))
    installer.install("m", quietly)

    assert (folder / "m.gguf").read_bytes() == b"mine"
    assert (folder / "notes.txt").exists()
