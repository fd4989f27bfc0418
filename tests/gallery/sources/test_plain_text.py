import pytest

from gallery.sources.plain_text import plain_text


@pytest.mark.parametrize(
    ("markdown", "words"),
    [
        ("# Tiny\n\n**Small** and *quick*, `int8`.", "Tiny Small and quick, int8."),
        ("[![CI](a.svg)](b) See [it](http://x/a_(b)).", "See it."),
        ('<div align="center"><img src="a.png"><b>Hi</b> &amp; bye</div>', "Hi & bye"),
        ("> [!NOTE]\n- one\n- _two_\n\n---\n| a | b |\n|---|---|", "one two a b"),
        ("Q4_K_M, a*b*c, 2 * 3, x < y and <think>", "Q4_K_M, a*b*c, 2 * 3, x < y and <think>"),
        ('Cut <a href="http://', "Cut"),
    ],
)
def test_markup_goes_and_words_stay(markdown, words):
    assert plain_text(markdown) == words
