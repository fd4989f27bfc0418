"""Models that are made by a Modelfile, a create or a copy."""

import re

import gguf
import pytest

from gallery.errors import InvalidModel
from gallery.ollama.modelfile import default_name, read_modelfile
from gallery.ollama.recipe import Recipe
from gallery.store.removal import remove
from orchestrator.service.models.making import CreateRequest
from tests.gallery.sites import config, quietly
from tests.support.models.puppet import save
from tests.support.ollama_store import add_model, blob_in, digest_of, read_only


def write_gguf(path, architecture="llama", kind="model"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(kind)
    writer.add_name(path.name)
    save(writer)
    return path.read_bytes()


@pytest.fixture
def made(maker, catalog, tmp_path):
    def make(text, encoding="utf-8"):
        (tmp_path / "Modelfile").write_bytes(text.encode(encoding))
        catalog.refresh()
        maker.create_from(read_modelfile(tmp_path / "Modelfile"), "new", quietly)
        catalog.refresh()
        return catalog.get("new")

    write_gguf(tmp_path / "m.gguf")
    return make


def test_a_copy_does_not_replace_another_name_that_has_the_same_file(made, maker, catalog):
    made("FROM m.gguf")
    maker.copy("new", "me/new")
    catalog.refresh()

    with pytest.raises(InvalidModel, match="would take the file of me/new"):
        maker.copy("new", "me__new")


def uploaded(maker, content):
    with maker.blobs.upload(digest_of(content)[7:]) as upload:
        upload.write(content)
        upload.finish()
    return digest_of(content)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_a_modelfile_is_read_as_ollama_reads_it(made, tmp_path, encoding, end):
    files = [write_gguf(tmp_path / "eyes.gguf", "clip"), write_gguf(tmp_path / "l", kind="adapter")]
    text = '''# A comment
  system first
SYSTEM """ Say "hi"
# kept\\n\u00a0"""
from ./m.gguf
FROM eyes.gguf
ADAPTER l
PARAMETER stop "<a> "
PARAMETER\tstop no # comment
PARAMETER temperature 1
PARAMETER temperature 0.5
PARAMETER use_mmap false
PARAMETER mirostat 1
TEMPLATE plain
MESSAGE user 'yes'
MESSAGE assistant 12
LICENSE A
LICENSE B'''
    model = made(text.replace("\n", end), encoding)
    keys = model.config

    assert keys.system_message == f' Say "hi"{end}# kept\\n\u00a0'
    assert (keys.stopwords, keys.parameters.temperature) == (("<a> ", "no # comment"), 0.5)
    assert (keys.mmap, keys.mirostat, keys.license) == (False, None, "A\nB")
    assert [(one.role, one.content) for one in keys.messages] == [
        ("user", "'yes'"),
        ("assistant", "12"),
    ]
    assert model.templates.ollama == "plain{{/* */}}"
    assert [
        (model.folder / name).read_bytes() for name in (keys.mmproj, *keys.lora_adapters)
    ] == files


@pytest.mark.parametrize(
    ("lines", "number", "words"),
    [
        ("SYSTM x", 2, "Did you mean SYSTEM?"),
        ("PARAMETER temprature 1", 2, "Did you mean temperature?"),
        ("\nPARAMETER top_k 1.5", 3, "top_k should be a whole number"),
        ("PARAMETER temperature nan", 2, "should be a number"),
        ("PARAMETER top_p 2\nSYSTEM x", 2, "top_p should be"),
        ("PARAMETER stop", 2, "has no value"),
        ('SYSTEM """a\nb"', 2, "never closed"),
        ("MESSAGE tool x", 2, "system, user or assistant"),
        ('TEMPLATE """\n\n{{ nosuch }}"""', 4, "template cannot be parsed"),
        ("ADAPTER ./m.gguf", 2, "no LoRA adapter"),
        ("ADAPTER absent", 2, "cannot be read"),
        ("FROM ./absent.gguf", 2, "cannot be read"),
        ("FROM ./Modelfile", 2, "not a GGUF file"),
        ("FROM absent", 2, "was not found"),
    ],
)
def test_an_error_has_the_file_and_the_line(made, catalog, tmp_path, lines, number, words):
    place = re.escape(f"{tmp_path}/Modelfile:{number}: ")

    with pytest.raises(InvalidModel, match=f"^{place}.*{re.escape(words)}"):
        made(f"FROM ./m.gguf\n{lines}")
    assert list(catalog.folder.glob("*.yaml")) == []


def test_a_modelfile_is_named_for_its_file_or_its_folder(tmp_path):
    files = ("My Tutor/Modelfile", "a/Modelfile.tutor", "a/tutor.modelfile")

    assert [default_name(tmp_path / file) for file in files] == ["My-Tutor", "tutor", "tutor"]


def test_a_model_inherits_from_its_base_which_is_pulled_if_need_be(made, registry):
    parameters = {"stop": ["old"], "top_k": 5, "num_gpu": 3}
    add_model(registry.root, "base:1b", model=b"w", params=parameters, system="Old.", license="A")
    keys = made("FROM base:1b\nPARAMETER stop new\nPARAMETER num_gpu -1\nLICENSE B").config

    assert (keys.stopwords, keys.parameters.top_k, keys.gpu_layers) == (("new",), 5, None)
    assert (keys.system_message, keys.license) == ("Old.", "A\nB")


def test_a_copy_of_a_store_model_copies_no_weights(maker, catalog, store, folder):
    add_model(store, "m:latest", model=b"weights", system="Be brief.")
    catalog.refresh()

    with read_only(store):
        maker.copy("m", "me/copy:v1")
        catalog.refresh()
        copy = catalog.get("me/copy:v1")
        assert (folder / copy.location).readlink() == blob_in(store, b"weights")
        assert copy.config.system_message == "Be brief."
        remove("me/copy:v1", folder)
    assert list(folder.iterdir()) == []


def test_shared_weights_go_with_the_last_model(maker, catalog, folder, tmp_path):
    digests = [uploaded(maker, write_gguf(tmp_path / name)) for name in "ab"]
    for digest in digests:
        maker.create(CreateRequest("first", files={"m.gguf": digest}), quietly)
    catalog.refresh()
    maker.copy("first", "second")

    remove("first", folder)
    assert [digest_of(path.read_bytes()) for path in folder.glob("ollama/*")] == digests[1:]
    remove("second", folder)
    assert list(folder.iterdir()) == []


def test_the_parts_of_a_split_file_get_names_that_llama_cpp_follows(maker, folder, tmp_path):
    names = [f"m-0000{n}-of-00002.gguf" for n in (1, 2)]
    parts = {name: write_gguf(tmp_path / name) for name in names}
    files = {name: uploaded(maker, part) for name, part in parts.items()}
    maker.create(CreateRequest("m", files=files), quietly)

    first = config(folder, "m")["parameters"]["model"]
    paths = [folder / first, folder / first.replace("-00001-of", "-00002-of")]
    assert [path.read_bytes() for path in paths] == list(parts.values())
    remove("m", folder)
    assert list(folder.iterdir()) == []


def test_a_yaml_that_someone_wrote_is_never_replaced(maker, catalog, folder):
    (folder / "other.yaml").write_text("name: mine")
    (folder / "m.gguf").write_bytes(b"weights")
    catalog.refresh()
    maker.copy("m.gguf", "edited")
    (folder / "edited.yaml").write_text("name: edited")

    for name in ("mine", "Mine:latest", "other", "edited"):
        with pytest.raises(InvalidModel, match="is not replaced"):
            maker.create(CreateRequest(name, base="m.gguf", recipe=Recipe(system="x")), quietly)


def test_no_name_leads_out_of_the_folder(maker, tmp_path):
    digest = uploaded(maker, write_gguf(tmp_path / "m.gguf"))
    before = sorted(tmp_path.rglob("*"))
    requests = [
        *(CreateRequest(name, files={"m": digest}) for name in ("../x", "/x", "a/../x", ".x", "")),
        *(CreateRequest("x", files={name: digest}) for name in ("../x.safetensors", "/x.gguf")),
        CreateRequest("x", files={"m": "sha256:../../m.gguf"}),
    ]

    for request in requests:
        with pytest.raises(InvalidModel, match="invalid"):
            maker.create(request, quietly)
    with pytest.raises(InvalidModel, match="mismatch"), maker.blobs.upload("0" * 64) as upload:
        upload.finish()
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_a_folder_of_safetensors_is_converted(made, checkpoint):
    model = made(f"FROM {checkpoint}")

    assert gguf.GGUFReader(model.location).fields["general.architecture"].contents() == "llama"
