"""Findings get their lines from typed fields, whatever the messages say."""

import asyncio
from pathlib import Path

import pytest

from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning, warning_fields
from orchestrator.config.catalog import Catalog
from orchestrator.location import FileLocation
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.load_options import LoadDefaults
from orchestrator.service.doctor.examination import examine
from orchestrator.service.doctor.findings import from_notice
from orchestrator.service.doctor.folder import check_catalog, check_config
from orchestrator.service.doctor.idle_keys import check_idle_keys
from orchestrator.service.service import Service
from tests.support.models.puppet import write_puppet


def test_a_message_that_looks_like_a_place_is_not_taken_for_one(tmp_path):
    (tmp_path / "m.yaml").write_text("name: m")
    notice = Notice(NoticeCode.EMPTY_REPLY, "It stopped at 12:30: too late.")

    found = from_notice(Catalog(tmp_path).get("m"), notice, FileLocation("m.yaml", 1))

    assert (found.file, found.line, found.message) == ("m.yaml", 1, notice.message)


@pytest.mark.parametrize(
    ("text", "line", "start"),
    [
        ("name: m\nstopwords: a: b", 2, ""),
        ("name: m\n\nthreads: many", 3, "threads should"),
        ("name: m\nalias: nobody", 2, "alias names"),
        ("name: m\ntemplate:\n  chat: absent", 3, "template.chat names"),
    ],
)
def test_a_broken_yaml_is_found_at_its_line_in_any_folder(tmp_path, text, line, start):
    (folder := tmp_path / "backup:1: old").mkdir()
    (folder / "m.yaml").write_text(text)

    (found,) = check_catalog(Catalog(folder))

    assert (found.model, found.file, found.line) == ("m", str(folder / "m.yaml"), line)
    assert found.message.startswith(start)
    assert "m.yaml" not in found.message


def test_a_broken_edit_is_found_at_its_line(tmp_path):
    (file := tmp_path / "m.yaml").write_text("name: m\nworker: box:1")
    catalog = Catalog(tmp_path)
    file.write_text("name: m\nworker: box:1\nthreads: many")
    catalog.refresh()

    (found,) = check_config(catalog.get("m"), ())

    assert (found.code, found.file, found.line) == ("broken_edit", str(file), 3)


def test_plain_warnings_travel_beside_those_with_a_key():
    facts = pb.ModelFacts(**warning_fields(["Plain.", OptionWarning("mmap", "Ignored.")]))

    assert (facts.warnings, facts.warning_keys) == (["Plain.", "Ignored."], {"Ignored.": "mmap"})


def test_a_workers_warning_and_its_error_name_their_keys(tmp_path):
    write_puppet(tmp_path / "m.gguf", ["Paris"])
    settings = {
        "warns": "cache_tokens: 256\ncontext_size: 512",
        "fails": "context_size: 2000000000",
    }
    for name, setting in settings.items():
        text = f"name: {name}\nparameters: {{model: m.gguf}}\n{setting}"
        (tmp_path / f"{name}.yaml").write_text(text)

    async def run():
        service = Service(catalog := Catalog(tmp_path), Pool(LoadDefaults(threads=1)))
        try:
            return await examine(catalog, service)
        finally:
            await service.close()

    assert [(Path(one.file).stem, one.line, one.code) for one in asyncio.run(run()).findings] == [
        ("fails", 3, "model_load_failed"),
        ("warns", 3, "option_ignored"),
    ]


@pytest.mark.parametrize(
    ("text", "idle"),
    [
        ("roles: {user: 'U:'}", ["roles"]),
        ("roles: {user: 'U:'}\ntemplate: {chat: '{{.Input}}'}", []),
        ("roles: {user: 'U:'}\ntemplate: {chat_message: '{{.Role}}{{.Content}}'}", []),
        ("roles: {user: 'U:'}\ntemplate: {chat_message: '{{.RoleName}}{{.Content}}'}", ["roles"]),
        ("template: {function: '{{.Input}}', completion: '{{.Input}}'}", ["template.function"]),
        ("template: {jinja: '{{ messages }}', chat: '{{.Input}}'}", ["template.chat"]),
        (
            "template: {use_tokenizer_template: true, join_chat_messages_by_character: ''}",
            ["template.join_chat_messages_by_character"],
        ),
        ("chat_template_kwargs: {a: 1}\ntemplate: {chat: '{{.Input}}'}", ["chat_template_kwargs"]),
        ("chat_template_kwargs: {a: 1}", []),
    ],
)
def test_a_key_for_another_kind_of_template_is_found(tmp_path, text, idle):
    (tmp_path / "m.yaml").write_text(f"name: m\n{text}")
    facts = pb.ModelFacts(
        capabilities=[pb.CAPABILITY_GENERATE], chat_templates={"default": "{{ messages }}"}
    )

    findings = list(check_idle_keys(Catalog(tmp_path).get("m"), facts))

    assert [(one.message.split()[0], one.line) for one in findings] == [(key, 2) for key in idle]
