import pytest

from gallery.errors import GalleryError
from gallery.install.installer import install, is_installed
from gallery.store.removal import remove


def names(paths):
    return sorted(path.name for path in paths)


def test_removal_deletes_what_the_install_made_and_nothing_else(installed):
    (installed / "tiny.gguf.tmpl").write_text("{{.Input}}")
    (installed / "other.yaml").write_text("name: other\nparameters: {model: not-tiny.gguf}")
    assert names(remove("tiny", installed)) == ["._gallery_tiny.yaml", "tiny.gguf", "tiny.yaml"]
    assert names(installed.iterdir()) == ["other.yaml", "tiny.gguf.tmpl"]
    assert not is_installed("tiny", installed)


@pytest.mark.parametrize(
    "text",
    [
        "name: other\nparameters: {model: tiny.gguf}",
        "- name: other\n  draft_model: ./tiny.gguf",
        "name: other\nparameters: {model: link.gguf}",
        "name: [broken\nparameters: {model: tiny.gguf}",
    ],
)
def test_weights_stay_for_as_long_as_another_yaml_names_them(installed, caplog, text):
    (installed / "link.gguf").symlink_to("tiny.gguf")
    (installed / "other.yml").write_text(text)
    assert names(remove("tiny", installed)) == ["tiny.yaml"]
    assert "other.yml" in caplog.text
    assert not is_installed("tiny", installed)

    (installed / "other.yml").unlink()
    assert names(remove("tiny", installed)) == ["._gallery_tiny.yaml", "tiny.gguf"]


def test_kept_weights_serve_the_next_install(entry, hub, installed):
    (installed / "other.yaml").write_text("name: other\nparameters: {model: tiny.gguf}")
    remove("tiny", installed)
    install(entry, installed, pytest.fail)
    assert is_installed("tiny", installed)
    assert not hub.requests


def test_the_users_edits_survive(installed, caplog):
    (installed / "tiny.yaml.bak").write_text("older")
    (installed / "tiny.yaml").write_text("name: tiny # edited")
    (installed / "tiny.gguf").write_text("my own build")
    assert names(remove("tiny", installed)) == ["._gallery_tiny.yaml"]
    assert {path.name: path.read_text() for path in installed.iterdir()} == {
        "tiny.yaml.bak": "older",
        "tiny.yaml.2.bak": "name: tiny # edited",
        "tiny.gguf": "my own build",
    }
    assert "tiny.yaml.2.bak" in caplog.text


def test_a_model_that_localai_installed_is_removed(folder):
    (folder / "sub").mkdir()
    (folder / "sub/old.gguf").write_text("weights")
    (folder / "old-chat.tmpl").write_text("{{.Input}}")
    (folder / "old.yaml").write_text("name: old")
    (folder / "._gallery_old.yaml").write_text(
        'icon: ""\nurls: []\nconfig_file: ""\nprompt_templates: [{name: old-chat, content: x}]\n'
        'files: [{filename: sub/old.gguf, sha256: "", uri: "huggingface://a/b/old.gguf"}]'
    )
    assert is_installed("old", folder)
    assert names(remove("old", folder)) == ["._gallery_old.yaml", "old-chat.tmpl", "old.gguf"]


def test_an_unfinished_download_is_removed(folder):
    (folder / ".install-tiny/files").mkdir(parents=True)
    (folder / ".install-tiny/files/model.safetensors.partial").write_text("half")
    assert names(remove("tiny", folder)) == [".install-tiny"]
    assert not list(folder.iterdir())


def test_a_hand_written_model_is_left_with_a_list_of_its_own_files(folder):
    files = {
        "a.yaml": "name: mine\nparameters: {model: a.gguf}\ntemplate: {chat: c}\nmmproj: both.gguf",
        "b.yaml": "name: other\nmmproj: both.gguf",
        "a.gguf": "",
        "both.gguf": "",
        "c.tmpl": "",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(GalleryError) as refusal:
        remove("mine", folder)
    listed = str(refusal.value).partition("delete: ")[2].split(", ")
    assert listed == [str(folder / name) for name in ("a.yaml", "a.gguf", "c.tmpl")]
    assert names(folder.iterdir()) == sorted(files)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("one", "entry out of .*team.yaml"), ("loose", "delete: .*loose.gguf"), ("x", "no model")],
)
def test_other_models_without_a_record_get_advice(folder, name, advice):
    (folder / "team.yaml").write_text("- name: one\n- name: two")
    (folder / "loose.gguf").touch()
    with pytest.raises(GalleryError, match=advice):
        remove(name, folder)


@pytest.mark.parametrize("filename", ["../marker", "{outside}/marker", "link/marker"])
def test_a_record_cannot_reach_outside_the_folder(installed, tmp_path, filename):
    (tmp_path / "marker").touch()
    (installed / "link").symlink_to(tmp_path)
    record = f"files: [{{filename: '{filename.format(outside=tmp_path)}'}}]"
    (installed / "._gallery_tiny.yaml").write_text(record)
    with pytest.raises(GalleryError, match="outside the models folder"):
        remove("tiny", installed)
    assert (tmp_path / "marker").exists()
    assert (installed / "tiny.yaml").exists()


@pytest.mark.parametrize(
    ("record", "cause"),
    [("podium: {version: 2}\nfiles: 7", "Upgrade Podium"), ("files: [", "record is damaged")],
)
def test_an_unreadable_record_deletes_nothing(installed, record, cause):
    (installed / "._gallery_tiny.yaml").write_text(record)
    with pytest.raises(GalleryError, match=cause):
        remove("tiny", installed)
    assert names(installed.iterdir()) == ["._gallery_tiny.yaml", "tiny.gguf", "tiny.yaml"]


def test_weights_stay_for_a_config_file_outside_the_folder(installed, tmp_path_factory):
    outside = tmp_path_factory.mktemp("elsewhere") / "models.yaml"
    outside.write_text("- name: other\n  parameters: {model: tiny.gguf}")
    assert names(remove("tiny", installed, outside)) == ["tiny.yaml"]
