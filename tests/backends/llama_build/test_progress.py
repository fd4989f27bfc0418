import io
import re

import pytest

from backends.llama_build.progress import CompileProgress

NINJA = [f"  [{done}/200] Building CXX object a.o\n" for done in range(1, 201)]
MAKE = [f"  [{done // 2:3}%] Building CXX object a.o\n" for done in range(1, 201)]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(lines, output):
    progress = CompileProgress(output)
    for line in lines:
        progress.feed(line)
    progress.finish()
    return output.getvalue()


@pytest.mark.parametrize("lines", [NINJA, MAKE])
def test_a_log_gets_each_tenth_once(lines):
    text = shown(["Collecting numpy\n", *lines], io.StringIO())

    assert re.findall(r"^Compiling +(\d+)%  0:00$", text, re.M) == [*map(str, range(0, 101, 10))]


def test_a_terminal_gets_one_line():
    text = shown(NINJA, Terminal())

    assert text.count("\n") == 1
    assert text.endswith(f"\rCompiling [{'#' * 30}] 100%  0:00\n")


def test_a_build_within_the_build_is_not_taken_for_the_whole():
    inner = ["[1/2] Building CXX object gen.o\n", "[2/2] Linking CXX executable gen\n"]

    text = shown([*NINJA[:5], *inner, *NINJA[5:30]], io.StringIO())

    assert re.findall(r"(\d+)%", text) == ["0", "10"]
