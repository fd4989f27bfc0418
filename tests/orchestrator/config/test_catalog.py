import errno
import os
from pathlib import Path

import pytest

from orchestrator.config import files
from orchestrator.config.catalog import Catalog, TemplateTexts
from orchestrator.config.unused import without_keys
from orchestrator.errors import BrokenConfig, ModelDisabled, UnknownModel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    return Path("models")


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def names(catalog):
    return [model.name for model in catalog.models()]


def test_a_model_knows_its_files_and_lines(folder):
    text = (
        "name: m\nparameters:\n  model: w\n  top_k: 4\ncutstrings:\n- a\n- b\noptions: parallel:2"
    )
    catalog = Catalog(write(folder, {"x.YML": text, "w": "", "w.tmpl": "\ufeffQ: {{.Input}}\r\n"}))
    [model] = catalog.models()
    assert (model.name, model.file) == ("m", folder / "x.YML")
    assert model.location == str(folder.absolute() / "w")
    assert model.templates == TemplateTexts(implicit="Q: {{.Input}}\r\n")
    keys = [
        ("parameters", "top_k"),
        ("parameters", "seed"),
        ("cutstrings", 1),
        ("parallel",),
        ("x",),
    ]
    assert [model.where(*key) for key in keys] == [f"models/x.YML:{n}" for n in (4, 2, 7, 8, 1)]


def test_a_nameless_model_is_named_after_its_file_and_a_hub_id_stays_as_written(folder):
    model = Catalog(write(folder, {"v1.5.yaml": "parameters: {model: org/repo}"})).get("v1.5")
    assert model.location == "org/repo"
    assert [notice.code for notice in model.notices] == ["name_from_file"]


def test_templates_are_text_or_files(folder):
    text = "template: {chat: a, completion: a.tmpl, function: 'F {{.Input}}', jinja: t/b.jinja}"
    write(folder, {"m.yaml": text, "a.tmpl": "A {{.Input}}\n", "t/b.jinja": "{{ messages }}"})
    assert Catalog(folder).get("m").templates == TemplateTexts(
        chat="A {{.Input}}\n",
        completion="A {{.Input}}\n",
        function="F {{.Input}}",
        jinja="{{ messages }}",
    )


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("name: m\nstopwords: [a\nthreads: 1", 3, "not valid YAML"),
        ("- name: 'm' # mine\n  a: b: c", 2, "not valid YAML"),
        ("name: m\nusage: café".encode("cp1252"), 2, "UTF-8"),
        ("name: m\nthreads: many", 2, "whole number"),
        ("name: m\ntemplate:\n  chat: chatml", 3, "'chatml.tmpl'"),
        ("name: m\ntemplate:\n  jinja: gone.jinja", 3, "'gone.jinja'"),
        ("name: m\ntemplate:\n  chat: ../outside", 3, "inside the models folder"),
        ("name: m\ntemplate:\n  chat: " + "long " * 2000, 3, "write the template itself"),
        ("name: m\ntemplate:\n  chat: latin", 3, "latin.tmpl is not UTF-8"),
        ("name: m\ntemplate:\n  chat: huge", 3, "larger than 1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_yaml_hides_its_loose_namesake_and_spares_the_rest(folder, text, line, words):
    write(folder, {"x.yaml": text, "m": "", "good.yaml": "name: good", "../outside.tmpl": "{{.}}"})
    catalog = Catalog(write(folder, {"latin.tmpl": b"\xe9", "huge.tmpl": "x" * 1_000_001}))
    assert names(catalog) == ["good"]
    with pytest.raises(BrokenConfig) as caught:
        catalog.get("m")
    assert catalog.problems == [caught.value.message]
    assert caught.value.message.startswith(f"models/x.yaml:{line}: ")
    assert words in caught.value.message


@pytest.mark.parametrize("text", ["", "just words", "{", "name: [a]"])
def test_a_broken_yaml_with_no_readable_name_answers_to_its_file_name(folder, text):
    with pytest.raises(BrokenConfig, match=r"^models/m\.yaml:1: "):
        Catalog(write(folder, {"m.yaml": text})).get("m")


def test_a_dangling_link_is_reported_and_a_pipe_or_folder_is_passed_over(folder):
    (folder / "link.yaml").symlink_to("gone")
    (folder / "folder.yaml").mkdir()
    os.mkfifo(folder / "pipe.yaml")
    [problem] = Catalog(folder).problems
    assert problem.startswith("models/link.yaml:1: ")


def test_each_model_of_a_list_stands_alone(folder):
    text = "- &a {name: a, threads: 2}\n- {<<: *a, name: b}\n- {name: c, threads: x}\n- threads: 1"
    catalog = Catalog(write(folder, {"all.yaml": text}))
    assert [(m.name, m.config.threads) for m in catalog.models()] == [("a", 2), ("b", 2)]
    assert catalog.get("b").where("name") == "models/all.yaml:2"
    assert [p.split(": ")[0] for p in catalog.problems] == [
        "models/all.yaml:3",
        "models/all.yaml:4",
    ]


def test_the_later_of_two_namesakes_wins_and_both_are_named(folder):
    catalog = Catalog(write(folder, {"a.yaml": "name: m", "b.yaml": "name: m"}))
    assert catalog.get("m").file == folder / "b.yaml"
    [problem] = catalog.problems
    assert problem.startswith("models/a.yaml:1: ")
    assert "models/b.yaml:1" in problem


def test_a_disabled_model_is_neither_listed_nor_served(folder):
    catalog = Catalog(write(folder, {"m.yaml": "name: m\ndisabled: true", "m": ""}))
    assert names(catalog) == []
    with pytest.raises(ModelDisabled, match=r"models/m\.yaml:2"):
        catalog.get("m")


def test_a_yamls_file_answers_for_it_unlisted(folder):
    models = """
        - {name: off, disabled: true, parameters: {model: hidden.gguf}}
        - {name: a, disabled: true, parameters: {model: v.onnx}}
        - {name: c, parameters: {model: v.onnx}, download_files: {filename: w.onnx, uri: x}}
        - {name: b, parameters: {model: ./v.onnx}}
        - {name: ears, parameters: {model: sub/ggml.bin}}
        - {name: tts-1, alias: v.onnx}
    """
    files = dict.fromkeys(["hidden.gguf", "v.onnx", "w.onnx", "sub/ggml.bin"], "")
    catalog = Catalog(write(folder, {"m.yaml": models, **files}))
    assert (names(catalog), catalog.problems) == (["b", "c", "ears", "tts-1"], [])
    asked = ("v.onnx", "tts-1", "sub/ggml.bin", "w.onnx")
    assert [catalog.get(name).name for name in asked] == ["b", "b", "ears", "w.onnx"]
    with pytest.raises(UnknownModel):
        catalog.get("hidden.gguf")


def failing(monkeypatch, method, number, name=""):
    real = getattr(Path, method)

    def fail(path, *args, **options):
        if path.name.endswith(name):
            raise OSError(number, os.strerror(number))
        return real(path, *args, **options)

    monkeypatch.setattr(Path, method, fail)


@pytest.mark.parametrize(
    ("method", "number", "name"),
    [
        ("iterdir", errno.EMFILE, ""),
        ("iterdir", errno.EACCES, ""),
        ("read_bytes", errno.EMFILE, ".yaml"),
        ("read_bytes", errno.ENFILE, ".tmpl"),
        ("stat", errno.EIO, ".yaml"),
        ("stat", errno.ESTALE, ".gguf"),
        ("stat", errno.EIO, ".tmpl"),
    ],
)
def test_a_passing_fault_changes_nothing_and_loses_no_edit(folder, method, number, name):
    text = "name: m\nparameters: {model: w.gguf}\ntemplate: {chat: t}\nthreads: "
    files = {"w.gguf": "", "loose.gguf": "", "t.tmpl": "{{.Input}}"}
    catalog = Catalog(write(folder, {"m.yaml": text + "1", **files}))
    before = catalog.models()
    write(folder, {"m.yaml": text + "22", "new.yaml": "name: new"})

    with pytest.MonkeyPatch.context() as patch:
        failing(patch, method, number, name)
        catalog.refresh()
        catalog.refresh()
        assert [catalog.get(model.name) for model in before] == before

    catalog.refresh()
    assert (catalog.get("m").config.threads, catalog.get("m").notices) == (22, ())
    assert (names(catalog), catalog.problems) == (["loose.gguf", "m", "new"], [])


def test_only_model_files_are_loose_models(folder):
    listed = ["Open.BakLLaVA.gguf", "big-00001-of-00002.gguf", "gpt-3.5-turbo", "m", "x.gguf"]
    others = "big-00002-of-00002.gguf .hidden ._gallery_m.yaml x.gguf.partial m.yaml.bak README"
    others += " notes.TXT a.jinja w.gguf lora.gguf eyes.gguf old.bin v.onnx hf/config.json cache/b"
    write(folder, dict.fromkeys(listed + others.split(), ""))
    text = "name: m\nparameters: {model: ./w.gguf}\nlora_adapters: [lora.gguf]\nmmproj: eyes.gguf"
    catalog = Catalog(write(folder, {"m.yaml": text, "x.gguf.tmpl": "{{.Input}}!"}))
    assert (names(catalog), catalog.problems) == (listed, [])
    for name in ("x.gguf", "old.bin", "v.onnx", "hf"):
        model = catalog.get(name)
        assert (model.file, model.location) == (None, str(folder.absolute() / name))
    assert catalog.get("x.gguf").templates.implicit == "{{.Input}}!"
    assert "new YAML" in catalog.get("x.gguf").where("context_size")


@pytest.mark.parametrize("name", ["../out.gguf", "{root}/out.gguf", "..", "", "a.*", "a\0", "A"])
def test_an_unknown_name_lists_the_known_ones(folder, tmp_path, name):
    catalog = Catalog(write(folder, {"a.gguf": "", "b.gguf": "", "../out.gguf": ""}))
    with pytest.raises(UnknownModel, match=r"a\.gguf, b\.gguf"):
        catalog.get(name.format(root=tmp_path))


def test_a_name_cannot_stand_in_for_a_path_outside_the_folder(folder):
    catalog = Catalog(write(folder, {"m.yaml": "name: ../out.gguf", "../out.gguf": ""}))
    with pytest.raises(BrokenConfig, match="leaves the models folder"):
        catalog.get("../out.gguf")


def test_an_extra_file_answers_to_its_name_and_stem_without_a_folder(tmp_path):
    write(tmp_path, {"some/file.gguf": ""})
    catalog = Catalog(tmp_path / "absent", [tmp_path / "some/file.gguf"] * 2)
    assert (names(catalog), catalog.problems) == (["file.gguf"], [])
    assert catalog.get("file") is catalog.get("file.gguf")
    assert catalog.get("file").location == str(tmp_path / "some/file.gguf")


def test_an_extra_file_keeps_the_yaml_that_describes_it(folder):
    catalog = Catalog(write(folder, {"m.yaml": "name: m\nthreads: 3", "m": ""}), [folder / "m"])
    assert (catalog.get("m").config.threads, catalog.problems) == (3, [])


def test_refresh_follows_yaml_templates_and_model_files(folder):
    text = "- {name: a, template: {chat: t}}\n- {name: b, threads: 1}\n- {name: c}"
    catalog = Catalog(write(folder, {"m.yaml": text, "t.tmpl": "1", "x.gguf": "", "y.gguf": ""}))
    same = catalog.get("c"), catalog.get("x.gguf")

    def after(contents):
        write(folder, contents)
        catalog.refresh()
        return catalog

    assert after({"t.tmpl": "2"}).get("a").templates.chat == "2"
    assert after({"m.yaml": text.replace("1", "2")}).get("b").config.threads == 2
    assert after({"b.tmpl": "new"}).get("b").templates.implicit == "new"
    assert after({"b": ""}).get("b").location == str(folder.absolute() / "b")
    (folder / "y.gguf").unlink()
    assert names(after({"z.gguf": ""})) == ["a", "b", "c", "x.gguf", "z.gguf"]
    assert catalog.get("c") is same[0]
    assert catalog.get("x.gguf") is same[1]


def test_refresh_reads_only_what_changed(folder, monkeypatch):
    write(folder, {"a.yaml": "name: a", "b.yaml": "name: b"})
    for path in folder.iterdir():
        os.utime(path, (1000, 1000))
    catalog = Catalog(folder)
    reads, read_yaml = [], files.read_yaml
    monkeypatch.setattr(files, "read_yaml", lambda path: reads.append(path) or read_yaml(path))
    write(folder, {"b.yaml": "name: c"})
    catalog.refresh()
    assert (reads, names(catalog)) == ([folder / "b.yaml"], ["a", "c"])


def test_a_problem_is_logged_once_and_ends_with_its_cause(folder, caplog):
    catalog = Catalog(write(folder, {"m.yaml": "name: m\ntemplate: {chat: t}"}))
    catalog.refresh()
    assert [(r.name, r.message) for r in caplog.records] == [("podium.config", *catalog.problems)]
    write(folder, {"t.tmpl": "{{.Input}}"})
    catalog.refresh()
    assert (names(catalog), catalog.problems) == (["m"], [])


def test_an_alias_is_listed_and_stands_for_its_target(folder, caplog):
    catalog = Catalog(write(folder, {"w.gguf": "", "a.yaml": "name: a\nalias: w.gguf\nf16: on"}))
    assert names(catalog) == ["a", "w.gguf"]
    assert catalog.get("a") is catalog.get("w.gguf")
    assert "a.yaml:3: An alias has no 'f16'" in caplog.text
    write(folder, {"a.yaml": "name: a\nalias: elsewhere"})
    assert catalog.is_stale(catalog.get("a"))


@pytest.mark.parametrize(
    ("other", "error", "words"),
    [
        ("name: c", BrokenConfig, "a.yaml:2: alias names 'b', which is not a model"),
        ("name: b\nalias: a", BrokenConfig, "is an alias too"),
        ("name: b\nthreads: x", BrokenConfig, "b.yaml:2"),
        ("name: b\ndisabled: true", ModelDisabled, "b.yaml:2"),
    ],
)
def test_an_alias_of_what_cannot_serve_says_why(folder, other, error, words):
    catalog = Catalog(write(folder, {"a.yaml": "name: a\nalias: b", "b.yaml": other}))
    assert "a" not in names(catalog)
    with pytest.raises(error, match=words):
        catalog.get("a")


@pytest.mark.parametrize("name", ["../all.conf", "all.yaml"])
def test_a_config_file_wins_and_names_files_in_the_models_folder(folder, name):
    models = "- {name: a, parameters: {model: w.bin}, template: {chat: t}}\n- {name: b}"
    write(folder, {name: models, "w.bin": "", "t.tmpl": "{{.Input}}", "z.yaml": "name: a"})
    catalog = Catalog(folder, config_file=(folder / name).absolute())
    assert names(catalog) == ["a", "b"]
    assert catalog.get("a").location == str(folder.absolute() / "w.bin")
    assert catalog.get("a").templates.chat == "{{.Input}}"
    assert [problem.split(":")[0] for problem in catalog.problems] == ["models/z.yaml"]


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_a_config_file_that_is_not_there_is_a_problem(folder, name):
    assert len(Catalog(folder, config_file=folder / name).problems) == 1


def test_uris_become_downloads_and_local_names(folder):
    text = """
    name: m
    parameters: {model: "huggingface://org/repo/q4/a%20b.gguf@main"}
    draft_model: https://example.org/d.gguf?download=true
    download_files: [{filename: sub/e.bin, uri: "hf://o/r/e.bin", sha256: AB}]
    """
    catalog = Catalog(write(folder, {"m.yaml": text, "d.gguf": ""}))
    [model] = catalog.models()
    assert model.downloads == (
        ("a b.gguf", "huggingface://org/repo/q4/a%20b.gguf@main", ""),
        ("d.gguf", "https://example.org/d.gguf?download=true", ""),
        ("sub/e.bin", "hf://o/r/e.bin", "ab"),
    )
    assert model.location == str(folder.absolute() / "a b.gguf")
    assert model.config.draft_model == "d.gguf"


@pytest.mark.parametrize(
    "text",
    [
        "parameters: {model: 'https://example.org/%2e%2e'}",
        "parameters: {model: 'https://example.org/'}",
        "download_files: [{filename: ../x, uri: 'hf://o/r/x'}]",
        "download_files: [{uri: 'hf://o/r/x'}]",
    ],
)
def test_a_download_needs_a_name_inside_the_folder(folder, text):
    with pytest.raises(BrokenConfig, match=r"m\.yaml:2"):
        Catalog(write(folder, {"m.yaml": f"name: m\n{text}"})).get("m")


def test_a_backend_that_reads_the_yaml_itself_gets_it_and_no_warning(folder):
    text = "name: m\nengine_args: {n: 1}\noptions: [a]\ntts: {audio_path: a}\nnuma: true"
    model = Catalog(write(folder, {"m.yaml": text})).get("m")
    assert model.raw["engine_args"] == {"n": 1}
    [left] = without_keys(model.notices, ["engine_args", "options", "tts"])
    assert "'numa'" in left.message


def test_two_addresses_for_one_file_are_refused_and_two_spellings_are_not(folder):
    uris = {"a": "hf://x/a/m.gguf", "b": "hf://x/b/m.gguf"}
    uris |= {"c": "hf://x/c/n.gguf", "d": "huggingface://x/c/n.gguf"}
    texts = {f"{n}.yaml": f"name: {n}\nparameters: {{model: '{uri}'}}" for n, uri in uris.items()}
    catalog = Catalog(write(folder, texts))
    assert names(catalog) == ["c", "d"]
    with pytest.raises(BrokenConfig, match=r"b.yaml:2: a and b fetch different files as m\.gguf"):
        catalog.get("b")
