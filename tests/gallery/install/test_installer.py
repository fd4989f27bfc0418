"""Installs from a gallery in LocalAI's format."""

import io
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from gallery.errors import GalleryError, MissingBackend, UnknownEntry, UntrustedSource
from gallery.install import unpack
from gallery.install.installer import is_installed
from gallery.install.plan import InstallOptions
from gallery.sources.entry import GalleryFile
from gallery.sources.galleries import Galleries
from gallery.store.removal import remove
from orchestrator.config.catalog import Catalog
from tests.gallery.sites import (
    WEIGHTS,
    config,
    gguf_of,
    host,
    model,
    model_requests,
    publish,
    quietly,
    tree,
)

BASE = """
config_file: |
  backend: llama-cpp
  stopwords: [a, b]
  parameters: {top_k: 1, top_p: 0.5}
  template: {chat: base-chat}
files: [{filename: sub/base.txt, uri: ../base.txt}]
prompt_templates: [{name: base-chat, content: "{{.Input}}!"}]
"""


def test_base_entry_and_request_are_merged_in_that_order(site, installer, folder):
    site.files |= {"bases/chat.yaml": BASE.encode(), "base.txt": b"base"}
    file = host(site, "m.gguf") | {"uri": "m.gguf"}
    overrides = {"name": "no", "stopwords": ["c"], "parameters": {"model": "m.gguf", "top_k": 2}}
    publish(site, {"name": "m", "url": "bases/chat.yaml", "overrides": overrides, "files": [file]})
    choices = InstallOptions(
        "mine", {"parameters": {"top_k": 3}}, [GalleryFile(**host(site, "extra.txt"))]
    )

    assert installer.install("m", quietly, choices) == "mine"

    assert config(folder, "mine") == {
        "name": "mine",
        "backend": "llama-cpp",
        "stopwords": ["c"],
        "parameters": {"model": "m.gguf", "top_k": 3, "top_p": 0.5},
        "template": {"chat": "base-chat"},
    }
    assert Catalog(folder).get("mine").templates.chat == "{{.Input}}!"
    assert (folder / "sub/base.txt").read_bytes() == b"base"
    record = yaml.safe_load((folder / "._gallery_mine.yaml").read_text())
    assert file | {"uri": f"{site.url}/m.gguf"} in record["files"]
    assert installer.installed_as("TEAM@m") == "mine"
    assert len(remove("mine", folder)) == 6
    assert not list(folder.iterdir())


def test_an_index_on_disk_names_files_beside_it(installer, folder, tmp_path):
    (tmp_path / "m.gguf").write_bytes(WEIGHTS)
    (tmp_path / "team.yaml").write_text(
        "- {name: m, config_file: {context_size: 64}, files: [{filename: m.gguf, uri: m.gguf}]}"
    )
    replace(installer, galleries=Galleries.parse(f"{tmp_path}/team.yaml")).install("m", quietly)
    assert (folder / "m.gguf").read_bytes() == WEIGHTS
    assert config(folder, "m")["context_size"] == 64


def test_a_missing_backend_is_named_before_any_download(site, installer, folder):
    publish(site, model("m", host(site, "m.gguf"), backend="vllm"))
    with pytest.raises(MissingBackend, match="m needs backend vllm"):
        installer.install("m", quietly)
    assert (model_requests(site), tree(folder)) == ([], [])


def test_new_overrides_change_an_untouched_yaml_and_never_an_edited_one(
    site, installer, folder, caplog
):
    publish(site, model("m", host(site, "m.gguf")))
    installer.install("m", quietly)
    installer.install("m", pytest.fail, InstallOptions(overrides={"context_size": 64}))
    installer.install("m", pytest.fail)
    assert config(folder, "m")["context_size"] == 64

    (folder / "m.yaml").write_text("name: m # mine")
    installer.install("m", pytest.fail, InstallOptions(overrides={"context_size": 128}))
    assert (folder / "m.yaml").read_text() == "name: m # mine"
    assert "Kept your" in caplog.text


def test_a_name_is_not_taken_from_another_install(site, installer):
    publish(site, model("a", host(site, "a.gguf")), model("b", host(site, "b.gguf")))
    installer.install("a", quietly)
    with pytest.raises(GalleryError, match="installed from team@a"):
        installer.install("b", quietly, InstallOptions(name="a"))


def test_a_shared_file_is_fetched_once_and_goes_with_its_last_model(site, installer, folder):
    shared = host(site, "deep/shared.bin")
    publish(site, model("a", host(site, "a.gguf"), shared), model("b", shared))
    installer.install("a", quietly)
    installer.install("b", pytest.fail)
    remove("a", folder)
    assert tree(folder) == ["._gallery_b.yaml", "b.yaml", "deep/shared.bin"]
    remove("b", folder)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("sha256", [{}, {"sha256": ""}])
def test_the_users_other_file_of_that_name_stops_the_install(site, installer, folder, sha256):
    publish(site, model("m", host(site, "m.gguf") | sha256))
    (folder / "m.gguf").write_bytes(b"mine")
    with pytest.raises(GalleryError, match="will not be overwritten"):
        installer.install("m", pytest.fail)
    assert tree(folder) == ["m.gguf"]


def test_the_users_copy_of_the_same_file_is_used_and_outlives_the_model(site, installer, folder):
    publish(site, model("m", host(site, "m.gguf")))
    (folder / "m.gguf").write_bytes(WEIGHTS)
    installer.install("m", pytest.fail)
    remove("m", folder)
    assert tree(folder) == ["m.gguf"]


def test_free_space_for_all_the_files_is_checked_first(site, installer, monkeypatch):
    publish(site, model("m", host(site, "a.gguf"), host(site, "b.gguf")))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(WEIGHTS) + 1))
    with pytest.raises(GalleryError, match="MB free"):
        installer.install("m", pytest.fail)


@pytest.mark.parametrize("host_does", ["honour Range", "ignore Range", "serve wrong bytes"])
def test_a_download_that_broke_is_no_model_and_is_finished_later(
    site, installer, folder, host_does
):
    publish(site, model("m", host(site, "m.gguf")))
    site.weights_break_at = broke_at = len(WEIGHTS) * 6 // 10
    with pytest.raises(GalleryError, match="will resume"):
        installer.install("m", quietly)
    assert Catalog(folder).models() == []

    site.weights_break_at, site.honours_range, progress = None, host_does != "ignore Range", []
    if host_does == "serve wrong bytes":
        site.served_instead["m.gguf"] = WEIGHTS[::-1]
        with pytest.raises(GalleryError, match="checksum"):
            installer.install("m", quietly)
        assert tree(folder) == []
    else:
        installer.install("m", progress.append)
        assert (folder / "m.gguf").read_bytes() == WEIGHTS
        assert (progress[0].done > broke_at) == site.honours_range


def test_leftovers_that_nothing_can_check_are_not_resumed(site, installer, folder, caplog):
    publish(site, model("m", host(site, "m.gguf") | {"sha256": ""}))
    site.weights_break_at = 1000
    with pytest.raises(GalleryError):
        installer.install("m", quietly)
    site.weights_break_at, site.files["m.gguf"] = None, gguf_of(WEIGHTS[:63:-1])
    installer.install("m", quietly)
    assert (folder / "m.gguf").read_bytes() == site.files["m.gguf"] != WEIGHTS
    assert "No checksum" in caplog.text


def test_raising_from_the_callback_cancels_and_nothing_appears(site, installer, folder):
    publish(site, model("m", host(site, "a.gguf"), host(site, "b.gguf")))

    def cancel(progress):
        if progress.done > len(WEIGHTS):
            raise LookupError

    with pytest.raises(LookupError):
        installer.install("m", cancel)
    assert [path.name for path in folder.iterdir()] == [".install-m"]


KILLED_INSTALL = """
import os, pathlib, signal, sys
from gallery.galleries import Galleries
from gallery.install import install

survives, replace = iter(range(int(sys.argv[3]))), pathlib.Path.replace
def replace_or_die(path, target):
    if target.parent == pathlib.Path(sys.argv[2]) and next(survives, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(path, target)

pathlib.Path.replace = replace_or_die
install(Galleries.parse(sys.argv[1]).find("m"), pathlib.Path(sys.argv[2]), lambda _: None)
"""


@pytest.mark.slow
@pytest.mark.parametrize("files_published", range(4))
def test_a_kill_between_any_two_files_is_recovered_from(site, installer, folder, files_published):
    publish(site, model("m", host(site, "a.gguf"), host(site, "b.txt")))
    galleries = f"[{installer.galleries.configured[0].model_dump_json()}]"
    command = [sys.executable, "-c", KILLED_INSTALL, galleries, folder, str(files_published)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert not is_installed("m", folder)
    assert all(path.read_bytes() == WEIGHTS for path in folder.glob("[ab].*"))
    installer.install("m", quietly)
    assert tree(folder) == ["._gallery_m.yaml", "a.gguf", "b.txt", "m.yaml"]


@pytest.mark.parametrize(
    ("variant", "memory_bytes", "chosen"),
    [
        ("", 10_000, "large"),
        ("", 3000, "m"),
        ("", 1000, "small"),
        ("", 1, "m"),
        ("LARGE", 1, "large"),
    ],
)
def test_the_largest_variant_that_runs_and_fits_is_chosen(
    site, installer, folder, variant, memory_bytes, chosen
):
    sizes = {"m": 1000, "small": 500, "large": 4000, "foreign": 5000}
    entries = [model(name, host(site, f"{name}.gguf", b"x" * n)) for name, n in sizes.items()]
    entries[0]["variants"] = [{"model": name} for name in ("small", "large", "foreign")]
    entries[3]["overrides"]["backend"] = "vllm"
    publish(site, *entries)
    replace(installer, memory_bytes=memory_bytes).install(
        "m", quietly, InstallOptions(variant=variant)
    )
    assert config(folder, "m")["parameters"]["model"] == f"{chosen}.gguf"

    (folder / f"{chosen}.gguf").unlink()
    installer.install("m", quietly)  # a repair keeps the build
    assert tree(folder) == sorted(["._gallery_m.yaml", f"{chosen}.gguf", "m.yaml"])
    with pytest.raises(UnknownEntry, match="It has m, small"):
        installer.install("m", quietly, InstallOptions(variant="huge"))


def test_an_artifact_is_a_folder_that_stays_while_a_yaml_names_it(site, installer, folder):
    source = {"repo": "owner/tiny", "allow_patterns": ["config.json", "onnx/**"]}
    publish(site, {"name": "m", "overrides": {"artifacts": [{"source": source}]}})
    installer.install("m", quietly)
    assert config(folder, "m") == {"name": "m", "parameters": {"model": "owner/tiny"}}
    (folder / "mine.yaml").write_text("name: mine\nparameters: {model: owner/tiny}")
    remove("m", folder)
    assert tree(folder / "owner/tiny") == ["config.json", "onnx/model.onnx"]


def packed(kind, members):
    """A member whose content is text is a link."""
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                info = zipfile.ZipInfo(name)
                info.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
                archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=buffer, mode=kind.replace("tar.", "w:")) as archive:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                if isinstance(content, str):
                    info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "tar.bz2"])
def test_an_archive_is_unpacked_beside_itself_and_replaces_nothing(site, installer, folder, kind):
    members = {"./v.onnx": b"voice", "data/a": b"a", "CARD": b"theirs", "planted.yaml": b"name: x"}
    publish(site, model("m", host(site, f"v.{kind}", packed(kind, members))))
    (folder / "CARD").write_text("mine")
    installer.install("m", quietly)
    assert set(tree(folder)) == {
        "._gallery_m.yaml",
        "m.yaml",
        f"v.{kind}",
        "v.onnx",
        "data/a",
        "CARD",
    }
    remove("m", folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"CARD": "mine"}


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("../marker", b"x", "outside"),
        ("{outside}/marker", b"x", "outside"),
        ("link/marker", b"x", "outside"),
        ("new-link", "..", "is a link"),
        ("zeros", bytes(1_000_000), "unpacks to more"),
    ],
    ids=["parent", "absolute", "through-link", "link", "bomb"],
)
def test_a_hostile_archive_is_refused(
    site, installer, folder, tmp_path, monkeypatch, kind, name, content, cause
):
    monkeypatch.setattr(unpack, "ALWAYS_ALLOWED_BYTES", 0)
    (folder / "link").symlink_to(tmp_path)
    members = {"fine": b"fine", name.format(outside=tmp_path): content}
    publish(site, model("m", host(site, f"v.{kind}", packed(kind, members))))
    with pytest.raises(GalleryError, match=cause):
        installer.install("m", quietly)
    assert [path.name for path in tmp_path.iterdir()] == ["models"]
    assert sorted(path.name for path in folder.iterdir()) == [".install-m", "link"]


@pytest.mark.parametrize("key", ["filename", "template", "output", "download_files"])
@pytest.mark.parametrize("name", ["../marker", "{outside}/marker", "link/marker", ".install-x/a"])
def test_no_name_in_an_entry_leads_outside_the_folder(site, installer, folder, tmp_path, key, name):
    (tmp_path / "marker").write_text("untouched")
    (folder / "link").symlink_to(tmp_path)
    name = name.format(outside=tmp_path)
    file = host(site, "m.gguf") | {"filename": name}
    keys = {
        "filename": {"files": [file]},
        "template": {"prompt_templates": [{"name": name, "content": "x"}]},
        "output": {"podium_import": {"repository": "owner/tiny", "output": name}},
        "download_files": {"overrides": {"download_files": [file]}},
    }
    publish(site, {"name": "m"} | keys[key])
    with pytest.raises(UntrustedSource):
        installer.install("m", quietly)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["marker", "models"]
    assert (tmp_path / "marker").read_text() == "untouched"
    assert not model_requests(site)


def test_a_hubs_listing_cannot_lead_outside_the_folder(site, installer, hub):
    hub.files["a/../../../../marker"] = b"x"
    publish(site, {"name": "m", "overrides": {"artifacts": [{"source": {"repo": "owner/tiny"}}]}})
    with pytest.raises(UntrustedSource, match="outside"):
        installer.install("m", pytest.fail)
