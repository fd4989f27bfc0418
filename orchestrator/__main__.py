"""The `podium` program."""

from orchestrator.cli.encoding import restart_in_utf8_mode


def main() -> None:
    restart_in_utf8_mode()  # before the imports, which a restart would repeat
    from orchestrator.cli.main import app

    app(prog_name="podium")


if __name__ == "__main__":
    main()
