"""Models that are in no index."""

import json

import pytest

from gallery.errors import GalleryError, UntrustedSource
from gallery.install.model_files import fetch_model_file
from gallery.store.removal import remove
from gallery.uris import filename_of, is_uri, url_of
from tests.gallery.mock_hub import COMMIT
from tests.gallery.sites import WEIGHTS, config, host, quietly, tree
from tests.gallery.tiny_checkpoint import CONFIG

SHARDS = [f"Q8_0/t-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
GGUFS = ["t-Q4_K_M.gguf", "t-Q4_K.gguf", "t-BF16.gguf", "t.f16.gguf", "mmproj-f16.gguf", *SHARDS]


@pytest.fixture
def ggufs(hub):
    hub.files = {name: name.encode() for name in GGUFS}
    return hub


@pytest.mark.parametrize(
    ("uri", "url"),
    [
        ("huggingface://o/r/d/f.gguf", "http://hub/o/r/resolve/main/d/f.gguf"),
        ("hf://o/r/f.gguf@v2", "http://hub/o/r/resolve/v2/f.gguf"),
        ("hf://o/r/f.gguf@refs/pr/1", "http://hub/o/r/resolve/refs%2Fpr%2F1/f.gguf"),
        ("hf.co/o/r@v2/f.gguf", "http://hub/o/r/resolve/v2/f.gguf"),
        (
            "https://huggingface.co/o/r/blob/v2/f.gguf?download=1",
            "http://hub/o/r/resolve/v2/f.gguf",
        ),
        ("github:o/r/d/f.gguf", "https://raw.githubusercontent.com/o/r/main/d/f.gguf"),
        ("github://o/r/f.gguf@v2", "https://raw.githubusercontent.com/o/r/v2/f.gguf"),
        ("https://a.example/f.gguf?key=a/b", "https://a.example/f.gguf?key=a/b"),
    ],
)
def test_each_form_of_uri_gives_a_url_and_a_file_name(monkeypatch, uri, url):
    monkeypatch.setenv("HF_ENDPOINT", "http://hub/")
    assert (is_uri(uri), url_of(uri), filename_of(uri)) == (True, url, "f.gguf")


@pytest.mark.parametrize(
    ("reference", "name", "paths"),
    [
        ("hf://owner/tiny/t-BF16.gguf", "t-BF16", ["t-BF16.gguf"]),
        (f"hf://owner/tiny/t-BF16.gguf@{COMMIT}", "t-BF16", ["t-BF16.gguf"]),
        (f"hf://owner/tiny/{SHARDS[1]}", "t-Q8_0", SHARDS),
        ("owner/tiny", "t-Q4_K_M", ["t-Q4_K_M.gguf"]),
        ("owner/tiny:q4_k", "t-Q4_K", ["t-Q4_K.gguf"]),
        ("hf.co/owner/tiny:F16", "t.f16", ["t.f16.gguf"]),
        ("owner/tiny:Q8_0", "t-Q8_0", SHARDS),
    ],
)
def test_a_gguf_on_the_hub_is_installed(ggufs, installer, folder, reference, name, paths):
    assert installer.install(reference, quietly) == name == installer.installed_as(reference)
    assert tree(folder / "owner/tiny") == sorted([*paths, "mmproj-f16.gguf"])
    assert config(folder, name)["mmproj"] == "owner/tiny/mmproj-f16.gguf"
    assert config(folder, name)["parameters"]["model"] == f"owner/tiny/{paths[0]}"


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("owner/tiny:Q2_K", "no files for Q2_K.*t-Q4_K_M.gguf"),
        ("hf://owner/tiny/absent.gguf", "404"),
        ("hf://owner/tiny/t-BF16.gguf", "checksum"),
        ("hf://owner/tiny/../../api/x.gguf", "leads out"),
        ("ocifile://gemma.tar", "not supported"),
        ("some/deep/path", "is not a gallery's model"),
    ],
)
def test_what_cannot_be_installed_is_explained(ggufs, installer, folder, reference, cause):
    ggufs.served_instead["t-BF16.gguf"] = b"t-BF17.gguf"
    with pytest.raises(GalleryError, match=cause):
        installer.install(reference, quietly)
    assert tree(folder) == []


@pytest.mark.parametrize(
    ("model", "others"),
    [
        ("t-MXFP4.gguf", ["eagle3-t-Q4_K_M.gguf", "t.EAGLE3.Q8_0.gguf", "dspark/t-Q4_K_M.gguf"]),
        ("t-Q8_0.gguf", ["mtp-t-Q4_K_M.gguf", "MTP/t-Q4_K_M.gguf", "t-mtp-Q4_K_M.gguf"]),
        ("t-Q8_0.gguf", ["t-DFlash-Q4_K_M.gguf", "draft/t-Q4_K_M.gguf", "t-draft-Q4_K_M.gguf"]),
        ("t-Q8_0.gguf", ["t-mmproj-Q4_K_M.gguf", "mmproj/t-Q4_K_M.gguf", "t-imatrix.gguf"]),
        ("t-Q4_K_M.gguf", ["t-Q4_K_M-mtp.gguf", "t-Q8_0.gguf"]),
        ("t-MTP-Q4_K_M.gguf", ["t-MTP-Q8_0.gguf", "t-MTP-mmproj.gguf", "t-MTP-Q4_K_M-mtp.gguf"]),
        ("t-mtp-Q4_K_M.gguf", ["mtp-t-Q4_K_M.gguf"]),
        ("smtp-eagle-Q4_K_M.gguf", ["t-Q8_0.gguf"]),
    ],
)
def test_a_draft_or_a_projector_is_never_the_model(hub, installer, model, others):
    hub.files = dict.fromkeys([*others, model], b"")
    assert installer.resolve("owner/tiny").overrides["parameters"]["model"] == f"owner/tiny/{model}"


def test_a_draft_is_installed_only_by_its_own_name(hub, installer):
    hub.files = {"mtp-t-Q8_0.gguf": b""}
    with pytest.raises(GalleryError, match=r"only drafts.*mtp-t-Q8_0\.gguf"):
        installer.resolve("owner/tiny")
    hub.files["t-BF16.gguf"] = b""
    with pytest.raises(GalleryError, match=r"no files for Q8_0.*like drafts.*mtp-t-Q8_0\.gguf"):
        installer.resolve("owner/tiny:Q8_0")
    assert installer.install("hf://owner/tiny/mtp-t-Q8_0.gguf", quietly) == "mtp-t-Q8_0"


def test_every_part_stays_while_a_yaml_names_the_first(ggufs, installer, folder):
    name = installer.install("owner/tiny:Q8_0", quietly)
    (folder / "mine.yaml").write_text(f"name: mine\nparameters: {{model: owner/tiny/{SHARDS[0]}}}")
    remove(name, folder)
    assert tree(folder / "owner/tiny") == SHARDS


@pytest.mark.slow
def test_safetensors_are_imported(installer, folder):
    assert installer.install("owner/tiny", quietly) == "tiny"
    assert (folder / "tiny.gguf").read_bytes().startswith(b"GGUF")


@pytest.mark.slow
def test_safetensors_that_cannot_be_imported_are_kept(hub, installer, folder, caplog):
    hub.files["config.json"] = json.dumps(CONFIG | {"architectures": ["MambaModel"]}).encode()
    installer.install("owner/tiny", quietly)
    assert config(folder, "tiny")["backend"] == "transformers"
    kept = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert tree(folder / "owner/tiny") == kept
    assert "MambaModel" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "name: m\nparameters: {model: SITE/m.gguf}",
        "name: m\nconfig_file: 'parameters: {model: m.gguf}'\n"
        "files: [{filename: m.gguf, uri: m.gguf}]",
    ],
)
def test_a_config_url_is_a_models_yaml_or_a_base_document(site, installer, folder, text):
    site.files |= {"other.yaml": text.replace("SITE", site.url).encode(), "m.gguf": WEIGHTS}
    assert installer.install(f"{site.url}/other.yaml", quietly) == "m"
    assert config(folder, "m") == {"name": "m", "parameters": {"model": "m.gguf"}}
    assert (folder / "m.gguf").read_bytes() == WEIGHTS


def test_a_yamls_file_is_fetched_once_and_checked(site, folder):
    file = host(site, "sub/m.gguf")
    with pytest.raises(GalleryError, match="checksum"):
        fetch_model_file(file["uri"], "sub/m.gguf", "0" * 64, folder, quietly)
    for on_progress in (quietly, pytest.fail):
        path = fetch_model_file(file["uri"], "sub/m.gguf", file["sha256"], folder, on_progress)
        assert (path.read_bytes(), tree(folder)) == (WEIGHTS, ["sub/m.gguf"])
    with pytest.raises(UntrustedSource):
        fetch_model_file(file["uri"], "../m.gguf", None, folder, quietly)


def test_a_yamls_split_gguf_brings_its_other_parts(ggufs, folder):
    uri = f"hf://owner/tiny/{SHARDS[0]}"
    fetch_model_file(uri, filename_of(uri), None, folder, quietly)
    assert [(folder / name).read_text() for name in tree(folder)] == SHARDS
