"""A listing says of each entry what its install would do."""

from pathlib import Path

import pytest

from gallery.install.installer import Installer
from gallery.install.outlook import UNREAD_BASE, outlooks
from gallery.install.plan import plan_install
from gallery.sources.galleries import Galleries
from tests.gallery.sites import publish
from tests.support.shared_data import shared

NEEDS = {"": "", "llama-cpp": "", "piper": "podium[piper]"}


def installer_for(index):
    def needs(backend):
        return NEEDS.get(backend, f"backend {backend}")

    return Installer(Path(), Galleries.parse(index), NEEDS.__contains__, 10**10, needs=needs)


def listing(installer):
    every = installer.galleries.entries()
    shown = [entry for entry in every if entry.gallery == installer.galleries.configured[0].name]
    return dict(
        zip([entry.name for entry in shown], outlooks(installer, shown, every), strict=True)
    )


def entry(name, backend, size="1GB", *variants, **keys):
    builds = [{"model": variant} for variant in variants]
    return {
        "name": name,
        "size": size,
        "variants": builds,
        "overrides": {"backend": backend} | keys,
    }


def test_bases_variants_extras_and_sizes_all_count(site):
    site.files["base.yaml"] = b"config_file: 'backend: vllm'"
    publish(
        site,
        {"name": "based", "url": "base.yaml", "size": "1GB"},
        {"name": "baseless", "url": "absent.yaml", "size": "1GB"},
        entry("voice", "piper", "2GB"),
        entry("either", "piper", "2GB", "small"),
        entry("neither", "vllm", "1GB", "based"),
        entry("large", "llama-cpp", "99GB", "small"),
        entry("small", "llama-cpp", embeddings=True),
        entry("unsized-coder", "llama-cpp", ""),
    )
    installer = installer_for(f"{site.url}/index.yaml")

    found = listing(installer)

    assert {name: (one.needs, one.runs_here) for name, one in found.items()} == {
        "based": ("backend vllm", False),
        "baseless": (UNREAD_BASE, False),
        "voice": ("podium[piper]", False),
        "either": ("", True),
        "neither": ("backend vllm", False),
        "large": ("", True),
        "small": ("", True),
        "unsized-coder": ("", False),
    }
    kinds = [found[name].kinds for name in ("voice", "small", "unsized-coder")]
    assert kinds == [["speech"], ["embeddings"], ["chat", "code"]]
    site.requests.clear()
    assert (listing(installer), site.requests) == (found, [])
    for name in ("either", "large"):
        assert installer.choose_build(installer.resolve(name)).variant == "small"


def test_search_puts_the_exact_name_first(site):
    publish(site, *(entry(name, "") for name in ("big-zebra", "zebra-2", "zebra")))

    found = Galleries.parse(f"{site.url}/index.yaml").search("Zebra")

    assert [one.name for one in found] == ["zebra", "zebra-2", "big-zebra"]


@pytest.mark.slow
def test_localais_whole_index_agrees_with_its_plans():
    installer = installer_for(str(shared("localai/gallery/index.yaml")))
    found = listing(installer)
    entries = {one.name: one for one in installer.galleries.entries() if one.name in found}

    for name, one in entries.items():
        builds = [one, *(entries[variant.model] for variant in one.variants)]
        lacks = [installer.needs(plan_install(build).backend) for build in builds]
        assert found[name].needs in ([""] if "" in lacks else lacks), name
    assert sum("chat" in one.kinds for one in found.values()) > 1000
