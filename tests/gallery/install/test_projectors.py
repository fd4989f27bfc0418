"""A projector comes with its model, has a path of its own, and leaves with it."""

import asyncio
from pathlib import Path

import pytest
import yaml

from gallery.errors import GalleryError
from gallery.sources.gguf_choice import projector_of
from gallery.store.removal import remove
from orchestrator.config.catalog import Catalog
from orchestrator.errors import UnknownModel
from orchestrator.pool.worker.load_options import LoadDefaults, files_of, load_request
from orchestrator.pool.worker.remote import make_relative
from orchestrator.service.models.downloads import Downloads
from tests.gallery.sites import config, gguf_of, host, model, publish, quietly, tree

COMMON = "mmproj-F16.gguf"


@pytest.fixture
def seeing(hub):
    names = ("t-Q4_K_M.gguf", "t-Q8_0.gguf", "mmproj-F32.gguf", COMMON)
    hub.files = {name: name.encode() for name in names}
    return hub


def write(folder, name, weights="w.gguf", **keys):
    text = yaml.safe_dump({"name": name, "parameters": {"model": weights}} | keys)
    (folder / f"{name}.yaml").write_text(text)


def request_for(folder, name):
    """What a worker is asked to load, once the downloads are done."""
    catalog = Catalog(folder)
    asyncio.run(Downloads().fetch_for(catalog.get(name)))
    catalog.refresh()
    return load_request(catalog.get(name), LoadDefaults())


def projector_bytes(folder, name):
    return Path(request_for(folder, name).projector.path).read_bytes()


@pytest.mark.parametrize(
    ("weights", "projector", "others"),
    [
        ("m-Q4_K_M.gguf", COMMON, ["mmproj-BF16.gguf", "mmproj-F32.gguf"]),
        ("m-UD-Q4_K_XL.gguf", "mmproj-BF16.gguf", ["mmproj-F32.gguf", "mmproj-Q8_0.gguf"]),
        ("m.Q8_0.gguf", "m.mmproj-fp16.gguf", ["m.mmproj-Q8_0.gguf", "m.f16.gguf"]),
        ("m-IQ4_XS.gguf", "m-mmproj.gguf", ["m-mmproj-IQ4_XS.gguf"]),
        ("m_q4_0-it.gguf", "mmproj/m-it-f16.gguf", ["mmproj.bin"]),
        ("m-2b-Q8_0.gguf", "mmproj-m-2b-f32.gguf", ["m-7b-Q8_0.gguf", "mmproj-m-7b-f16.gguf"]),
        ("large/m.gguf", f"large/{COMMON}", ["small/m.gguf", f"small/{COMMON}", COMMON]),
        ("Q8_0/m-00001-of-00002.gguf", COMMON, ["Q8_0/m-00002-of-00002.gguf"]),
        ("m.gguf", "mmproj-vision-f32.gguf", ["mmproj-audio-f16.gguf"]),
        ("m-text.gguf", None, ["m-vl.gguf", "mmproj-m-vl.gguf"]),
        ("mtp-m.gguf", None, ["m.gguf", COMMON]),
        ("m.gguf", None, ["imatrix.gguf", "mmproj.md"]),
    ],
)
def test_the_projector_is_chosen_by_its_model_and_then_its_precision(weights, projector, others):
    paths = [*others, weights, *filter(None, [projector])]
    assert projector_of(weights, paths) == projector == projector_of(weights, paths[::-1])


def test_two_quantisations_share_a_projector_until_the_last_is_removed(seeing, installer, folder):
    first = installer.install("owner/tiny", quietly)
    second = installer.install("hf://owner/tiny/t-Q8_0.gguf", quietly)
    assert [each.name for each in Catalog(folder).models()] == [first, second]
    remove(first, folder)
    assert projector_bytes(folder, second) == COMMON.encode()
    remove(second, folder)
    assert tree(folder) == []


def test_a_projector_stays_while_a_yaml_names_its_uri(seeing, installer, folder):
    name = installer.install("owner/tiny", quietly)
    write(folder, "mine", mmproj=f"hf://owner/tiny/{COMMON}")
    remove(name, folder)
    assert tree(folder / "owner/tiny") == [COMMON]


def test_a_projector_is_not_installed_as_a_model(seeing, installer):
    with pytest.raises(GalleryError, match=r"is a projector.*`mmproj`"):
        installer.install(f"hf://owner/tiny/{COMMON}", quietly)


def test_entries_that_give_two_projectors_one_path_each_keep_their_own(site, installer, folder):
    def entry(name, content):
        projector = host(site, f"{name}/{COMMON}", content) | {"filename": COMMON}
        return model(name, host(site, f"{name}.gguf"), projector, mmproj=COMMON)

    publish(site, entry("a", b"a"), entry("b", b"b"), entry("like-a", b"a"))
    for name in ("a", "b", "like-a"):
        installer.install(name, quietly)
    assert [projector_bytes(folder, name) for name in ("a", "b", "like-a")] == [b"a", b"b", b"a"]
    assert config(folder, "like-a")["mmproj"] == COMMON

    remove("a", folder)
    remove("like-a", folder)
    (folder / config(folder, "b")["mmproj"]).unlink()
    installer.install("b", quietly)  # a repair, now that the common path is free
    assert projector_bytes(folder, "b") == b"b"
    remove("b", folder)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("is_installed", [False, True])
def test_uris_that_end_alike_are_different_files(site, installer, folder, is_installed):
    uris = {name: host(site, f"{name}/{COMMON}", gguf_of(name.encode()))["uri"] for name in "ab"}
    publish(site, *(model(name, host(site, f"{name}.gguf"), mmproj=uris[name]) for name in uris))
    for name, uri in uris.items():
        installer.install(name, quietly) if is_installed else write(folder, name, mmproj=uri)
    assert [projector_bytes(folder, name) for name in uris] == [gguf_of(b"a"), gguf_of(b"b")]


def test_localais_download_is_used_unless_it_may_be_another_models(site, folder):
    (folder / COMMON).write_bytes(b"here")
    write(folder, "a", mmproj=host(site, f"a/{COMMON}", gguf_of(b"hosted"))["uri"])
    assert (projector_bytes(folder, "a"), site.requests) == (b"here", [])
    write(folder, "b", mmproj=COMMON)
    assert [projector_bytes(folder, name) for name in "ab"] == [gguf_of(b"hosted"), b"here"]


@pytest.mark.parametrize(
    ("keys", "projector"),
    [
        ({}, f"owner/tiny/{COMMON}"),
        ({"mmproj": "hf://owner/tiny:Q8_0"}, f"owner/tiny/{COMMON}"),
        ({"mmproj": "hf://owner/tiny/mmproj-F32.gguf"}, "owner/tiny/mmproj-F32.gguf"),
    ],
)
def test_a_repository_in_a_yaml_brings_its_projector(seeing, folder, keys, projector):
    write(folder, "m", "hf://owner/tiny:Q8_0", image_max_tokens=64, **keys)
    request = request_for(folder, "m")
    assert all(Path(path).is_file() for path in files_of(request))
    make_relative(request, folder)
    assert files_of(request) == ["owner/tiny/t-Q8_0.gguf", projector]
    assert request.projector.max_image_tokens == 64


def test_a_loose_projector_is_no_model(folder):
    loose = [COMMON, "MMPROJ.GGUF", "m.mmproj-Q8_0.gguf", "m_mm_proj.gguf", "m-projector.gguf"]
    for name in (*loose, "mmproj-named.gguf", "m.mmproj", "comm-project.gguf"):
        (folder / name).touch()
    write(folder, "off", mmproj="./mmproj-named.gguf", disabled=True)
    catalog = Catalog(folder)
    assert [each.name for each in catalog.models()] == ["comm-project.gguf"]
    assert [path.name for path in catalog.loose_projectors] == sorted(loose)
    with pytest.raises(UnknownModel):
        catalog.get(COMMON)
