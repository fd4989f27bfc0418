"""LocalAI's own index, read from a copy. Nothing is downloaded."""

from collections import Counter

import pytest

from backends.registry import find_backend
from gallery.errors import MissingBackend
from gallery.install.plan import plan_install
from gallery.sources.index import builtin_entries, parse_index
from gallery.transfer.network import HttpClient
from gallery.uris import hub_path, url_of
from orchestrator.config.catalog import Catalog
from tests.support.shared_data import shared

INDEX = shared("localai/gallery/index.yaml")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def entries():
    index = parse_index(INDEX.read_bytes(), "localai", str(INDEX))
    assert (len(index.entries), index.problems) == (1709, [])
    return index.entries


def test_the_built_in_files_and_checksums_are_theirs(entries):
    def hub_files(entries):
        found = ((hub_path(file.uri), file.sha256) for entry in entries for file in entry.files)
        return {(hub.repository, hub.path, sha256) for hub, sha256 in found if hub}

    ours = hub_files(builtin_entries())
    assert len(ours) > 25
    assert [path for _, path, _ in ours - hub_files(entries)] == ["gpt-oss-20b-MXFP4.gguf"]


def test_every_entry_is_a_valid_model_or_names_the_backend_it_needs(entries, tmp_path, monkeypatch):
    monkeypatch.setattr(HttpClient, "open", lambda _, url: pytest.fail(f"Fetched {url}"))
    served, backends = [], Counter()
    for entry in entries:
        plan = plan_install(entry)
        assert all(url_of(item.file.uri).startswith("http") for item in plan.downloads)
        backend = find_backend(plan.backend)
        if plan.backend and not backend:
            with pytest.raises(MissingBackend, match=f"needs backend {plan.backend},"):
                plan.require_backend(find_backend)
            backends["another"] += 1
        else:
            plan.require_backend(find_backend)
            (tmp_path / f"{plan.name}.yaml").write_text(plan.config_text, encoding="utf-8")
            served.append(plan.name)
            backends[backend.name if backend else "not named"] += 1
    assert backends == {  # docs/reference/localai.md gives these
        "llama-cpp": 1154,
        "piper": 143,
        "whisper": 22,
        "diffusers": 14,
        "transformers": 12,
        "not named": 11,
        "another": 353,
    }

    catalog = Catalog(tmp_path)
    assert catalog.problems == []
    assert [model.name for model in catalog.models()] == sorted(served)
    assert len(served) == 1356
