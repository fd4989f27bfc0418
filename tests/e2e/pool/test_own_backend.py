"""The example of docs/guides/write-a-backend.md, as it stands there."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.server import running_server

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[3] / "docs/guides/write-a-backend.md"


def test_the_documented_backend_loads_greedily_and_answers(tmp_path):
    source, line = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "reciter.py").write_text(source)  # outside the package, which stays as it is
    (tmp_path / "ode.poem").write_text("Thou still unravish'd bride of quietness")
    start = (
        "from backends import registry; from backends.registry import BackendEntry\n"
        f"registry.BACKENDS += ({line.replace('backends.reciter', 'reciter')},)\n"
        "from orchestrator.cli.main import app; app()"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command, env = [sys.executable, "-c", start], os.environ | {"PYTHONPATH": path}

    with running_server(tmp_path, command=command, env=env) as server:
        model = server.add_model("ode.poem", cutstrings=[" of"], template={"chat": "{{.Input}}"})
        whole, cut = server.chat(model), server.complete(model, "one two", max_tokens=2)

    assert (whole.text, whole.finish_reason) == ("Thou still unravish'd bride quietness", "stop")
    assert (cut.text, cut.finish_reason, cut.prompt_tokens) == ("Thou still", "length", 2)
    assert whole.warnings == []
