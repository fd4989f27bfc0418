import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

RENDER = """async (texts) => {
    const { renderMarkdown } = await import("./web/shared/markdown.js");
    const container = document.createElement("div");
    for (const text of texts) renderMarkdown(container, text);
    await new Promise(setTimeout);
    for (const chrome of container.querySelectorAll("figcaption")) chrome.remove();
    for (const code of container.querySelectorAll("pre code")) code.textContent += "";
    for (const one of container.querySelectorAll(".formula")) {
        const kind = one.matches(".display") ? "display" : "inline";
        one.replaceWith(`⟦${kind} ${one.querySelector("annotation")?.textContent.trim()}⟧`);
    }
    return container.innerHTML.replace(/ (class|tabindex|title|target|rel|style)="[^"]*"/g, "");
}"""
SHOW = """async (text) => {
    const { renderMarkdown } = await import("./web/shared/markdown.js");
    window.shown ??= document.body.appendChild(document.createElement("output"));
    renderMarkdown(shown, text);
}"""
AS_WRITTEN = [
    "__init__, obj.__dict__, __init__.py and __init_subclass__",
    "a*b*c, (a+b)*(c+d)*e, x**2 + y**2, *args and **kwargs",
    r"C:\Users\_me\.config\*.txt and C:\Program Files\(x86)\_a_\#1",
    r"\\host\share\_a, %APPDATA%\.b, ..\_c and src\lib\__d__.py",
    "def f():\n    return 1\n\tpass",
    "$5 and $6, $5-$6, US$5, $HOME/$USER, ${a}${b}",
    "5$ or 6$, 5 $ or 6 $",
    "main.py and README.md",
]
MATHS = {
    r"$a_1 * b_2$, \(x\), $ y^2 $ for $5": "<p>⟦inline a_1 * b_2⟧, ⟦inline x⟧, ⟦inline y^2⟧ for $5</p>",  # noqa: E501
    "So\n$$\na\n=\n- b\n$$\nc": "<p>So</p>⟦display a\n=\n- b⟧<p>c</p>",
    "1. a\n   \\[\n   \\{x\\}\n   \\]": "<ol><li>a⟦display \\{x\\}⟧</li></ol>",
    r"$$a$$ and \[b^2\] \[1\] `$c$`": "<p>⟦display a⟧ and ⟦display b^2⟧ [1] <code>$c$</code></p>",
    "\\begin{align}a\\\\\nb\\end{align}": "⟦display \\begin{align}a\\\\\nb\\end{align}⟧",
}
CASES = {
    "a *b* **c** `*d*` ~~e~~": "<p>a <em>b</em> <strong>c</strong> <code>*d*</code> <del>e</del></p>",  # noqa: E501
    "***a*** **b *c***": "<p><em><strong>a</strong></em> <strong>b <em>c</em></strong></p>",
    r"snake_case_name, 2 * 3 * 4, \*a\*": "<p>snake_case_name, 2 * 3 * 4, *a*</p>",
    "# A\n---\n> b\n> c": "<h3>A</h3><hr><blockquote><p>b\nc</p></blockquote>",
    "a\n```py\n<b>\n\n  # c\n```\nd": "<p>a</p><figure><pre><code>&lt;b&gt;\n\n  # c</code></pre></figure><p>d</p>",  # noqa: E501
    "```\na:\n\tb\n```": "<figure><pre><code>a:\n\tb</code></pre></figure>",
    "    __a__\n\n     b\nc": "<figure><pre><code>__a__\n\n b</code></pre></figure><p>c</p>",
    "- a\n\t- b": "<ul><li>a<ul><li>b</li></ul></li></ul>",
    "```\nunfinished": "<figure><pre><code>unfinished</code></pre></figure>",
    "3. a\n   - b\n\n4. c\n\nd": '<ol start="3"><li><p>a</p><ul><li>b</li></ul></li><li><p>c</p></li></ol><p>d</p>',  # noqa: E501
    "|a|b|\n|-|-:|\n|1|2|": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead><tbody><tr><td>1</td><td>2</td></tr></tbody></table></div>",  # noqa: E501
    "See http://a.example/b.": '<p>See <a href="http://a.example/b">http://a.example/b</a>.</p>',
    "![a](https://a.example/b_(c))": '<p><a href="https://a.example/b_(c)">a</a></p>',
    "[a](JaVaScRiPt:b) [c](data:d) [e](/f)": "<p>[a](JaVaScRiPt:b) [c](data:d) [e](/f)</p>",
    "[a [1] b](http://a.example/?c[]=1)": '<p><a href="http://a.example/?c%5B%5D=1">a [1] b</a></p>',  # noqa: E501
    "[a][1]\n\nb\n\nc\n\n[1]: http://a.example": '<p><a href="http://a.example">a</a></p><p>b</p><p>c</p>',
    "**a**b __c d__ **C:\\e**": "<p><strong>a</strong>b <strong>c d</strong> <strong>C:\\e</strong></p>",  # noqa: E501
    "<b>a</b> &lt; <javascript:b>": "<p>&lt;b&gt;a&lt;/b&gt; &lt; &lt;javascript:b&gt;</p>",
} | {text: f"<p>{text}</p>" for text in AS_WRITTEN}


def test_markdown_is_the_same_whole_and_as_it_grows(page, server):
    page.goto(server.url)
    page.evaluate(SHOW, "$x$")
    expect(page.locator("math")).to_be_attached()

    for text, html in (CASES | MATHS).items():
        assert page.evaluate(RENDER, [text]) == html
        assert page.evaluate(RENDER, [text[:end] for end in range(len(text) + 1)]) == html


def test_a_model_that_repeats_itself_does_not_hang_the_page(page, server):
    page.goto(server.url)

    pieces = ["> ", "- ", "* ", "**a ", "[", "`", "[a](", "_a ", "|-", " ", "http://", "- a\n"]
    for piece in [*pieces, "$", "$ a", "\\(", "\\[", "a\\b ", "__a_"]:
        assert "end" in page.evaluate(RENDER, [piece * 20_000 + "x\n\nend"]), piece


def test_code_and_maths_fetch_their_libraries_only_when_they_appear(page, server):
    page.goto(server.url)
    page.evaluate(SHOW, "Plain")
    assert not [url for url in page.requested if "temml" in url or "vendor/highlight" in url]

    formulas = r"$\pmb{x} \sideset{_a^b}{}\sum f' \mathscr{L} \cancelto{0}{y}$ $\nonsense$"
    hostile = r"$\href{javascript:a}{b}$ $\includegraphics{https://a.example/b.png}$"
    page.evaluate(SHOW, f"```python\ndef f(): '<b>'\n```\n{formulas} {hostile}")

    expect(page.locator("output .hljs-keyword")).to_have_text("def")
    expect(page.locator("output pre")).to_have_text("def f(): '<b>'")
    expect(page.locator("output math")).to_have_count(1)
    expect(page.locator("output")).to_contain_text(rf"$\nonsense$ {hostile}")
    assert page.locator("output :is(img, b, [href])").count() == 0


def test_blocks_that_are_finished_are_not_drawn_again(page, server):
    page.goto(server.url)
    page.evaluate(SHOW, "a\n\nb")
    first = page.locator("output p").first.element_handle()

    page.evaluate(SHOW, "a\n\nb\n\nc\n\nd")

    assert first.evaluate("one => one.isConnected")
