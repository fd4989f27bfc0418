"""Every link and every mention of a page leads somewhere."""

import functools
import re

from tests.docs.pages import DOCS, PAGES, README, ROOT, name_of, prose_of

SOURCE_FOLDERS = ["backends", "bench", "deploy", "gallery", "orchestrator", "proto", "scripts"]
SOURCE_ENDINGS = {"", ".cmake", ".conf", ".html", ".js", ".proto", ".py", ".toml", ".yaml", ".yml"}


@functools.cache
def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [link for link in links if not link.startswith(("http://", "https://"))]


def target_of(link, page):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def leads_somewhere(link, page):
    target, anchor = target_of(link, page), link.partition("#")[2]
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in links_of(page)]

    assert len(links) > len(PAGES)
    assert [(name_of(page), link) for page, link in links if not leads_somewhere(link, page)] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target_of(link, index) for link in links_of(index)}

    assert [name_of(page) for page in DOCS.rglob("*.md") if page not in {index, *listed}] == []


def test_every_page_that_the_source_names_exists():
    nested = (file for folder in [*SOURCE_FOLDERS, "tests"] for file in (ROOT / folder).rglob("*"))
    mentions = [
        (name_of(file), link)
        for file in [*ROOT.iterdir(), *nested]
        if file.suffix in SOURCE_ENDINGS and file.is_file()
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    ]

    assert mentions
    assert [(file, link) for file, link in mentions if not leads_somewhere(link, README)] == []


def test_every_source_path_in_the_manual_exists():
    """A path may leave out its first folders, as `pool/placement/` does."""
    files = (
        file for folder in [*SOURCE_FOLDERS, "tests"] for file in (ROOT / folder).rglob("*.py")
    )
    others = (file for at in ("podium_compat/**/*.py", "*/*", "*.py") for file in ROOT.glob(at))
    tree = "\n".join(map(str, [*files, *others]))
    paths = {
        (name_of(page), path)
        for page in PAGES
        for path in re.findall(r"`([\w/]+(?:\.py|/))`", prose_of(page))
        if path.endswith(".py") or page.name == "architecture.md"
    }
    missing = {(page, path) for page, path in paths if f"/{path}" not in tree}

    assert missing == {("docs/guides/write-a-backend.md", "backends/reciter/__main__.py")}
