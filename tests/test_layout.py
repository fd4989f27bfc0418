"""The rules of the source tree that import-linter cannot hold."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = [
    file
    for package in ("backends", "gallery", "orchestrator")
    for file in (ROOT / package).rglob("*.py")
    if "_pb2" not in file.name
]


def test_no_class_name_is_used_twice():
    texts = (file.read_text(encoding="utf-8") for file in SOURCE)
    names = Counter(name for text in texts for name in re.findall(r"^class (\w+)", text, re.M))

    assert names["Request"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_every_package_says_its_job():
    inits = {file.with_name("__init__.py") for file in SOURCE}

    assert [init for init in inits if not ast.get_docstring(ast.parse(init.read_bytes()))] == []
