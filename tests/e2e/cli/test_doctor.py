"""`podium doctor` on a folder with every fault planted in it, and on a healthy one."""

import asyncio
import json
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from orchestrator.config.catalog import Catalog
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.load_options import LoadDefaults
from orchestrator.service.doctor import examination
from orchestrator.service.service import Service
from tests.support.models.puppet import CHATML, byte_vocab, sentencepiece_vocab, write_puppet
from tests.support.models.real_models import smollm2_135m
from tests.support.server import podium

pytestmark = pytest.mark.slow

# Each line that should be blamed says so, in a comment: `# severity code`.
FAULTS = {
    "unparsed": """
        name: unparsed
        stopwords: a: b  # error broken_config
    """,
    "mistyped": """
        name: mistyped
        context_size: large  # error broken_config
    """,
    "twin-1": """
        description: Hidden by the next file
        name: files  # error duplicate_name
    """,
    "twin-2": """
        name: files
        backend: lama  # error unknown_backend
        mmproj: eyes.gguf  # error missing_file
        parameters:
          model: absent.gguf  # error missing_file
          temprature: 0  # error unknown_key
        draft_model: draft.gguf  # error missing_file
        lora_adapters:
          - good.gguf
          - lora.gguf  # error missing_file
        cutstrings:
          - fine
          - (unclosed  # error bad_regex
        template:
          jinja: "{% for %}"  # error bad_template
          completion: unparsed
          chat: |
            Question:
            {{nonsense .Input}}  # error bad_template
    """,
    "huge": """
        name: huge
        parameters: {model: good.gguf}
        context_size: 2000000000  # error model_load_failed
    """,
    "endless": """
        name: endless
        parameters:
          model: endless.gguf  # error never_ends
        system_prompt: Be kind.  # warning system_prompt_unused
        roles: {user: "Q:"}  # warning ignored_key
        threads: 1.5  # warning value_adjusted
    """,
    "leaky": """
        name: leaky
        parameters: {model: leaky.gguf}
        stopwords: [END]  # error marker_dropped, error marker_leaked
    """,
    "mute": """
        name: mute
        parameters: {model: good.gguf}
        stopwords:
          - END
          - Paris  # error empty_reply
        template:
          chat: "{{.Input}}\\n<|im_start|>assistant\\n"
          chat_message: "{{if ne .RoleName `system`}}{{.Content}}{{end}}"  # error message_lost, warning template_differs
    """,  # noqa: E501
    "twice": """
        name: twice
        parameters: {model: bare.gguf}
        template:
          jinja: "<s><s>{% for m in messages %}{{ m.content }}{% endfor %}"  # warning double_bos
    """,
    "spaced": """
        name: spaced
        parameters: {model: bare.gguf}
        template:
          chat: "\\n<s>{{.Input}}"  # error double_bos
    """,
    "alien": """
        name: alien
        parameters: {model: opened.gguf}
        template:
          chat: "<|begin_of_text|>{{.Input}}"  # error foreign_bos, error foreign_markers, error missing_bos, warning template_differs
    """,  # noqa: E501
}
HEALTHY = {
    "falcon": """
        name: falcon
        parameters: {model: bare.gguf}
    """,
    "chatml": """
        name: chatml
        parameters: {model: good.gguf}
        template:
          chat: "{{.Input}}\\n<|im_start|>assistant\\n"
          chat_message: "<|im_start|>{{.RoleName}}\\n{{.Content}}<|im_end|>"
    """,
    "remote": """
        name: remote
        parameters: {model: nobody/nothing}
    """,
}


def write_folder(folder, configs):
    write_puppet(folder / "good.gguf", ["Paris", "."])
    write_puppet(folder / "bare.gguf", [" Paris"], vocab=sentencepiece_vocab(), template=None)
    for name, text in configs.items():
        (folder / f"{name}.yaml").write_text(dedent(text).strip() + "\n")


def doctor(folder, *arguments):
    result = podium("doctor", "--models-path", folder, "--json", *arguments)
    assert not result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["passed"] else 1)
    return report


def blamed(report):
    return {
        (Path(found["file"]).name, found["line"], f"{found['severity']} {found['code']}")
        for found in report["findings"]
    }


@pytest.fixture(scope="module")
def sick(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sick")
    write_folder(folder, FAULTS)
    write_puppet(folder / "endless.gguf", ["on", " and "], loop=True)
    write_puppet(folder / "leaky.gguf", ["Paris", "<|im_start|>", "<|eot", "_id|>"])
    write_puppet(folder / "opened.gguf", ["Paris"], template="{{ bos_token }}" + CHATML)
    (folder / "unparsed.tmpl").write_text("Fine\nso far\n{{end}}")
    (folder / "mmproj-F16.gguf").touch()
    return doctor(folder)


def test_each_fault_is_found_at_its_line_and_nothing_else_is(sick):
    planted = {
        (f"{name}.yaml", number, verdict)
        for name, text in FAULTS.items()
        for number, line in enumerate(text.strip().split("\n"), 1)
        if "  # " in line
        for verdict in line.partition("  # ")[2].split(", ")
    }

    planted |= {("unparsed.tmpl", 3, "error bad_template")}
    assert blamed(sick) == planted | {("mmproj-F16.gguf", None, "warning unused_projector")}
    assert not sick["passed"]


@pytest.mark.parametrize(
    ("model", "code", "says"),
    [
        ("files", "unknown_key", "Did you mean 'temperature'"),
        ("files", "duplicate_name", "twin-2.yaml:1"),
        ("huge", "model_load_failed", "needs 256.0 GB"),
        ("alien", "template_differs", "At the start it writes '<|begin_of_text|>"),
        ("leaky", "marker_leaked", "<|eot_id|>"),
        ("mute", "template_differs", "the model's own writes '<|im_start|>system\\nBe br'"),
    ],
)
def test_a_finding_gives_the_particulars(sick, model, code, says):
    (finding,) = [f for f in sick["findings"] if (f["model"], f["code"]) == (model, code)]

    assert says in finding["message"]


def test_a_healthy_folder_passes_even_with_a_model_that_reasons_for_ever(tmp_path):
    write_folder(tmp_path, HEALTHY)
    (tmp_path / "bare.gguf.tmpl").write_text("Question: {{.Input}}\nAnswer:")
    vocab = byte_vocab().with_user_defined("<think>", "</think>")
    write_puppet(tmp_path / "thinker.gguf", ["<think>", "hm"], vocab=vocab, after={"hm": "hm"})

    report = doctor(tmp_path, "--strict")

    assert (report["passed"], report["findings"]) == (True, [])
    unchecked = {model["name"]: model["unchecked"] for model in report["models"]}
    assert (unchecked["falcon"], unchecked["chatml"]) == (None, None)
    assert "reasoned" in unchecked["thinker.gguf"]
    assert "downloaded" in unchecked["remote"]


def test_a_warning_fails_only_a_strict_run_and_no_load_asks_nothing(tmp_path):
    write_puppet(tmp_path / "endless.gguf", ["on"], loop=True)
    (tmp_path / "a.yaml").write_text("name: a\nnuma: true\nparameters: {model: endless.gguf}")
    (tmp_path / "unasked.yaml").write_text("name: [")

    lenient = podium("doctor", "a", "--no-load", "--models-path", tmp_path)

    assert lenient.returncode == 0
    assert f"{tmp_path}/a.yaml:2: warning [ignored_key]" in lenient.stdout
    assert not doctor(tmp_path, "a", "--no-load", "--strict")["passed"]


@pytest.mark.parametrize(
    ("names", "code"), [([], "no_models"), (["smollm2-135m"], "model_not_found")]
)
def test_what_is_not_there_fails_and_is_not_installed(tmp_path, names, code):
    assert blamed(doctor(tmp_path, *names)) == {(tmp_path.name, None, f"error {code}")}
    assert not list(tmp_path.iterdir())


def test_only_what_fits_is_loaded_and_it_is_unloaded_after(tmp_path, monkeypatch):
    sized = "name: {0}\nparameters: {{model: good.gguf}}\ncontext_size: 512\ncache_tokens: {0}"
    write_folder(tmp_path, {size: sized.format(size) for size in (512, 100_000)})
    monkeypatch.setattr(examination, "available_memory", lambda: 10_000_000)
    catalog, loaded = Catalog(tmp_path), []

    async def run():
        before = set(psutil.Process().children())
        service = Service(catalog, Pool(LoadDefaults()))
        try:
            names = ["512", "100000"]
            report = await examination.examine(catalog, service, names, on_load=loaded.append)
            started = set(psutil.Process().children()) - before
            assert not [child for child in started if "--socket" in child.cmdline()]
            return report
        finally:
            await service.close()

    (finding,) = asyncio.run(run()).findings

    assert (finding.model, finding.code, finding.line) == ("100000", "does_not_fit", 4)
    assert "12.8 MB for a cache of 100,000 tokens), but 10.0 MB" in finding.message
    assert loaded == ["512"]


def test_a_real_model_passes(tmp_path):
    report = doctor(tmp_path, smollm2_135m(), "--strict")

    assert (report["findings"], report["models"][0]["unchecked"]) == ([], None)
