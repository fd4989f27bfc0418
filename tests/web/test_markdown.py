import pytest

pytestmark = pytest.mark.slow

RENDER = """async (texts) => {
    const { renderMarkdown } = await import("./web/shared/markdown.js");
    const container = document.createElement("div");
    for (const text of texts) renderMarkdown(container, text);
    for (const chrome of container.querySelectorAll("figcaption")) chrome.remove();
    return container.innerHTML.replace(/ (class|tabindex|title|target|rel|style)="[^"]*"/g, "");
}"""
CASES = {
    "a *b* **c** `*d*` ~~e~~": "<p>a <em>b</em> <strong>c</strong> <code>*d*</code> <del>e</del></p>",  # noqa: E501
    "***a*** **b *c***": "<p><strong><em>a</em></strong> <strong>b <em>c</em></strong></p>",
    r"snake_case_name, 2 * 3 * 4, \*a\*": "<p>snake_case_name, 2 * 3 * 4, *a*</p>",
    "# A\n---\n> b\n> c": "<h3>A</h3><hr><blockquote><p>b\nc</p></blockquote>",
    "a\n```py\n<b>\n\n  # c\n```\nd": "<p>a</p><figure><pre><code>&lt;b&gt;\n\n  # c</code></pre></figure><p>d</p>",  # noqa: E501
    "```\na:\n\tb\n```": "<figure><pre><code>a:\n\tb</code></pre></figure>",
    "    __a__\n\n     b\nc": "<figure><pre><code>__a__\n\n b</code></pre></figure><p>c</p>",
    "- a\n\t- b": "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li></ul>",
    "```\nunfinished": "<figure><pre><code>unfinished</code></pre></figure>",
    "3. a\n   - b\n\n4. c\n\nd": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol><p>d</p>',  # noqa: E501
    "|a|b|\n|-|-:|\n|1|2|": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead><tbody><tr><td>1</td><td>2</td></tr></tbody></table></div>",  # noqa: E501
    "See http://a.example/b.": '<p>See <a href="http://a.example/b">http://a.example/b</a>.</p>',
    "![a](https://a.example/b_(c))": '<p><a href="https://a.example/b_(c)">a</a></p>',
    "[a](JaVaScRiPt:b) [c](data:d) [e](/f)": "<p>[a](JaVaScRiPt:b) [c](data:d) [e](/f)</p>",
}


def test_markdown_is_the_same_whole_and_as_it_grows(page, server):
    page.goto(server.url)

    for text, html in CASES.items():
        assert page.evaluate(RENDER, [text]) == html
        assert page.evaluate(RENDER, [text[:end] for end in range(len(text) + 1)]) == html


def test_a_model_that_repeats_itself_does_not_hang_the_page(page, server):
    page.goto(server.url)

    for piece in ("> ", "- ", "* ", "**a ", "[", "`", "[a](", "_a ", "|-", " ", "http://", "- a\n"):
        assert "end" in page.evaluate(RENDER, [piece * 50_000 + "x\nend"])
