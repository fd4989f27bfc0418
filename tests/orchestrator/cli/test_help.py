import pytest
from typer.testing import CliRunner

from orchestrator.cli.main import app


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("", "COMMAND [ARGS]..."),
        ("run", "[MODEL]..."),
        ("chat", "[MODEL]"),
        ("ps", ""),
        ("explain", "MODEL TEXT"),
        ("doctor", "[MODEL]..."),
        ("worker", ""),
        ("models", "COMMAND [ARGS]..."),
        ("models list", ""),
        ("models search", "[WORD]..."),
        ("models show", "MODEL"),
        ("models install", "MODEL..."),
        ("models remove", "MODEL..."),
    ],
)
def test_help_shows_what_to_type(command, arguments, monkeypatch):
    # The app's callbacks would change this process's variables and logging.
    monkeypatch.setattr("orchestrator.cli.main.read_env_files", lambda: None)
    monkeypatch.setattr("orchestrator.cli.commands.models.start_logging", lambda _: None)
    monkeypatch.setattr("gc.disable", lambda: None)
    text = CliRunner().invoke(app, [*command.split(), "--help"]).output
    [usage] = [line for line in text.splitlines() if "Usage:" in line]

    assert usage.partition("[OPTIONS]")[2].strip() == arguments
    assert "<bool>" not in text
