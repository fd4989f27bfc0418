"""The words of a description, without its Markdown and HTML.

A real parser would take a second over a large index. The text may end in the middle of anything.
"""

import html
import re

_TAGS = (
    "a|b|blockquote|br|center|code|details|div|em|figure|font|h[1-6]|hr|i|img|li|ol|p|picture|pre"
    "|small|source|span|strong|sub|summary|sup|table|tbody|td|th|thead|tr|u|ul|video"
)
_TARGET = r"\((?:[^()]|\([^()]*\))*(?:\)|\Z)"
# A character that each match holds, which spares most texts the search; the pattern; what stays.
_RULES = [
    (sign, re.compile(pattern, re.MULTILINE | re.DOTALL | re.IGNORECASE), kept)
    for sign, pattern, kept in (
        ("---", r"\A\s*---\n.*?\n---$", ""),
        ("<", r"<!--.*?(?:-->|\Z)|<(style|script)\b.*?(?:</\1>|\Z)", " "),
        ("<", rf"</?(?:{_TAGS})(?:\s[^<>]*|/)?(?:>|\Z)", " "),
        ("<", r"<(https?://[^<>\s]+)>", r"\1"),
        ("![", rf"!\[[^\[\]]*\]{_TARGET}", ""),
        ("](", rf"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]{_TARGET}", r"\1"),
        ("", r"^[ \t]*(?:```[^\n]*|[-=*_|: \t]{3,}$|(?:[>*+-][ \t]+|>|#+[ \t]*|\[!\w+\])+)", ""),
        ("|", r"^[ \t]*\||[ \t]\|(?=\s|\Z)", " "),
        ("*", r"\*{2,}|(?<![\w*])\*(?=\S)([^*\n]+)(?<=\S)\*(?!\w)", r"\1"),
        ("_", r"(?<![\w`])(_{1,2})(?=[^\s_])([^_\n]+)(?<=\S)\1(?![\w`(])", r"\2"),
        ("`", "`+", ""),
        ("~~", "~~", ""),
    )
]


def plain_text(markdown: str) -> str:
    """On one line."""
    for sign, pattern, kept in _RULES:
        if sign in markdown:
            markdown = pattern.sub(kept, markdown)
    return " ".join(html.unescape(markdown).split())
