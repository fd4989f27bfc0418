import re
import subprocess
import sys

import pytest

from backends.registry import find_backend
from gallery.errors import GalleryError
from gallery.importer.output_types import OUTPUT_TYPES
from gallery.install.plan import plan_install
from gallery.sources.entry import Entry
from gallery.sources.index import BUILTIN_INDEX, STARTER, builtin_entries, find_entry, parse_index
from gallery.store.layout import is_valid_name
from gallery.uris import hub_path
from orchestrator.config.catalog import Catalog


def test_every_entry_is_complete():
    entries = builtin_entries()
    assert STARTER in [entry.name for entry in entries]
    for entry in entries:
        assert is_valid_name(entry.name)
        assert all([entry.description, entry.license, entry.size_bytes])
        assert entry.podium_import is None or entry.podium_import.type in OUTPUT_TYPES
        assert entry.license in ("apache-2.0", "mit")
        assert not entry.model_extra


def test_every_entry_pins_a_commit_or_the_manual_says_that_it_does_not():
    unpinned = set()
    for entry in builtin_entries():
        assert all(file.sha256 for file in entry.files)
        sources = [hub_path(file.uri) for file in entry.files]
        sources += [artifact.source for artifact, _ in plan_install(entry).artifacts]
        sources += filter(None, [entry.podium_import])
        assert sources
        if not all(re.fullmatch("[0-9a-f]{40}", source.revision) for source in sources):
            assert len(sources) == len(entry.files), "only a checksum can stand in for a commit"
            unpinned.add(entry.name)
    page = (BUILTIN_INDEX.parents[1] / "docs/reference/built-in-models.md").read_text("utf-8")
    assert set(re.findall("`(.+?)`", re.search(r"(.*)\| None is known", page)[1])) == unpinned


def test_no_entry_is_left_out():
    assert parse_index(BUILTIN_INDEX.read_bytes(), "podium", "index.yaml").problems == []


def test_every_entry_gives_a_model_that_can_be_served(tmp_path):
    for entry in builtin_entries():
        plan = plan_install(entry)
        plan.require_backend(find_backend)
        assert "context_size" not in plan.config
        assert not entry.files or plan.model_file == entry.files[0].filename
        (tmp_path / f"{entry.name}.yaml").write_text(plan.config_text)
    catalog = Catalog(tmp_path)
    assert catalog.problems == []
    assert len(catalog.models()) == len(builtin_entries())


def test_names_are_found_in_any_case():
    assert find_entry("SmolLM2-135M").name == "smollm2-135m"


@pytest.mark.parametrize(
    ("name", "hint"), [("smolm2-360", "Did you mean smollm2-360m"), ("gpt", "models search")]
)
def test_an_unknown_name_is_answered_with_known_ones(name, hint):
    with pytest.raises(GalleryError, match=hint):
        find_entry(name)


def test_the_public_modules_import_nothing_heavy():
    code = "import sys, gallery.ensure, gallery.installer; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "gguf", "llama_cpp", "httpx", "huggingface_hub", "torch"} & set(modules)


@pytest.mark.parametrize(
    ("description", "summary"),
    [
        ("Two\n  lines. ", "Two lines."),
        ("x" * 160, "x" * 160),
        ("words " * 40, "words " * 26 + "..."),
        ("模" * 200, "模" * 156 + " ..."),
    ],
)
def test_a_summary_is_one_short_line_cut_between_words(description, summary):
    assert Entry(name="m", description=description).summary == summary
