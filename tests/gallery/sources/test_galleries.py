import json

import pytest

from gallery.errors import GalleryError, UnknownEntry
from gallery.install.plan import plan_install
from gallery.sources import galleries as module
from gallery.sources.galleries import Galleries
from tests.gallery.sites import publish


def test_no_remote_gallery_is_configured_by_default():
    assert {entry.gallery for entry in Galleries.parse("").entries()} == {"podium"}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('[{"name": "a", "url": "x.yaml", "mirrors": null}]', ["a"]),
        ("/srv/team.yaml, /srv/lab/index.yaml,", ["team", "lab"]),
        ("github:mudler/LocalAI/gallery/index.yaml@master", ["LocalAI"]),
        ("https://me:secret@models.example:8443/index.yaml?v=1", ["models.example"]),
    ],
)
def test_galleries_are_a_json_list_or_addresses(text, names):
    assert [gallery.name for gallery in Galleries.parse(text).configured] == names


@pytest.mark.parametrize(
    ("text", "cause"), [('[{"name": "a"}]', "url"), ("[{", "JSON"), ("a/x.yaml,b/x.yaml", "Two")]
)
def test_a_faulty_list_of_galleries_is_explained(text, cause):
    with pytest.raises(GalleryError, match=cause):
        Galleries.parse(text)


def test_the_operators_gallery_comes_first_and_a_prefix_chooses(site, installer):
    publish(site, {"name": "qwen3-4b"}, {"name": "Owner/Model"})
    find = installer.galleries.find
    assert (find("Qwen3-4B").gallery, find("Podium@qwen3-4b").gallery) == ("team", "podium")
    assert find("team@owner/model").name == "Owner__Model"
    with pytest.raises(UnknownEntry, match="No gallery has"):
        find("team@smollm2-360m")
    with pytest.raises(UnknownEntry, match="only team, podium"):
        find("other@qwen3-4b")


def test_search_wants_every_word_and_puts_names_first(site, installer):
    publish(
        site,
        {"name": "c", "description": "A Zebra that is small."},
        {"name": "b", "tags": ["zebra", "small"]},
        {"name": "small-zebra"},
        {"name": "large-zebra"},
    )
    found = installer.galleries.search("ZEBRA small")
    assert [entry.name for entry in found] == ["small-zebra", "b", "c"]


def test_listing_uses_the_cache_for_an_hour_and_finding_does_not(site, installer, monkeypatch):
    def listed():
        return Galleries(installer.galleries.configured).entries()[0].name

    publish(site, {"name": "first"})
    assert listed() == "first"
    publish(site, {"name": "second"})
    assert (listed(), len(site.requests)) == ("first", 1)
    assert installer.galleries.find("second").name == listed() == "second"
    publish(site, {"name": "third"})
    monkeypatch.setattr(module, "MAX_AGE_SECONDS", 0)
    assert listed() == "third"


def test_the_cache_remembers_what_was_quoted(site, installer):
    site.files["index.yaml"] = b"- {name: m, overrides: {stopwords: [no, 'no', '1'], top_k: 1}}"
    cold, cached = (plan_install(installer.galleries.entries()[0]).config_text for _ in range(2))
    assert cold == cached == 'name: m\nstopwords:\n- no\n- "no"\n- "1"\ntop_k: 1\n'
    assert len(site.requests) == 1


def test_a_gallery_that_is_down_is_served_from_its_last_copy(site, installer, caplog):
    publish(site, {"name": "m"})
    installer.galleries.entries()
    site.status = 503
    assert installer.galleries.find("m").name == "m"
    assert "503" in caplog.text


def test_a_mirror_stands_in_and_a_lost_gallery_leaves_the_others(site, caplog):
    publish(site, {"name": "m"})
    gone, mirror = f"{site.url}/gone.yaml", f"{site.url}/index.yaml"
    listed = [{"name": "a", "url": gone}, {"name": "b", "url": gone, "mirrors": [mirror]}]
    assert Galleries.parse(json.dumps(listed)).entries()[0].source == "b@m"
    assert "The gallery a cannot be read" in caplog.text


@pytest.mark.parametrize(
    "item",
    [
        "description: no name",
        "name: GOOD",
        "{name: m, trust: {local_files: true}}",
        "{name: m, files: [{filename: a, uri: b, sha265: c}]}",
        "{name: m, files: [{filename: a, uri: b, sha256: ../marker}]}",
    ],
)
def test_a_faulty_entry_is_reported_by_line_and_spares_the_rest(tmp_path, own_cache, caplog, item):
    index = tmp_path / "team.yaml"
    index.write_text(f"- name: good\n  tags: one\n- {item}\n")
    for _ in range(2):  # the second time from the cache
        caplog.clear()
        entries = Galleries.parse(str(index)).entries()
        assert [entry.name for entry in entries if entry.gallery == "team"] == ["good"]
        assert "team.yaml:3" in caplog.text
