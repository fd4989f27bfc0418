"""The flags that make Podium stand in for Ollama, and the variables of Ollama's that they read."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from orchestrator.cli.flags.common import Address, flag
from orchestrator.cli.flags.pool import INT32_MAX
from orchestrator.cli.flags.units import listed
from orchestrator.cli.output import fail

if TYPE_CHECKING:
    from gallery.ollama.store import OllamaStore
    from orchestrator.pool.worker.load_options import LoadDefaults

PORT = 11434
KEEP_ALIVE_SECONDS = 300
AT_ONCE_SECONDS = 0.001  # 0 would mean never
SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")  # of its Linux service
USUAL_ORIGINS = (
    *(
        f"{scheme}://{host}{port}"
        for host in ("localhost", "127.0.0.1", "0.0.0.0")
        for scheme in ("http", "https")
        for port in ("", ":*")
    ),
    *(f"{scheme}://*" for scheme in ("app", "file", "tauri", "vscode-webview", "vscode-file")),
)
# What an app in a container, such as Open WebUI, calls the machine that it runs on.
CONTAINER_HOSTS = ("host.docker.internal", "host.containers.internal")

_HOST = re.compile(r"(?:\[(?P<v6>[^\]]*)\]|(?P<host>[^:]*))(?::(?P<port>[0-9]{0,5}))?")
_flag = partial(flag, rich_help_panel="Ollama")

StandsIn = Annotated[
    bool, _flag("ollama", "Stand in for Ollama: take its store, its port and its variables.")
]
StorePaths = Annotated[
    list[Path] | None,
    _flag(
        "ollama-store",
        "A folder of Ollama's models to use too. It is only read.",
        metavar="PATH",
        exists=True,
        file_okay=False,
    ),
]


@dataclass(frozen=True)
class OllamaFlags:
    ollama: StandsIn = False
    ollama_store: StorePaths = None

    def stores(self, models_folder: Path) -> tuple["OllamaStore", ...]:
        given = [_store_in(path) for path in self.ollama_store or ()]
        if not (roots := [*given, *([_own_store()] if self.ollama else [])]):
            return ()
        from gallery.ollama.store import OllamaStore

        for root in roots:
            _check_readable(root)
            if models_folder.resolve().is_relative_to(root.resolve()):
                fail(
                    f"The models folder, {models_folder}, is in Ollama's store, {root}, which "
                    "Podium never writes to. Choose another with --models-path."
                )
        return tuple(OllamaStore(root) for root in dict.fromkeys(map(Path.resolve, roots)))

    def address(self) -> Address | None:
        """OLLAMA_HOST is a host, a port, both, or a URL."""
        if not self.ollama:
            return None
        scheme, _, rest = _variable("HOST").rpartition("://")
        text = rest.partition("/")[0]
        is_bare_v6 = text.count(":") > 1 and not text.startswith("[")
        found = _HOST.fullmatch(f"[{text}]" if is_bare_v6 else text)
        if not found or int(found["port"] or 0) >= 2**16:
            _refuse("HOST", "0.0.0.0, :11434, 127.0.0.1:11434 or a URL")
        port = found["port"] or {"http": 80, "https": 443}.get(scheme, PORT)
        return Address((found["v6"] or found["host"] or "") if text else "127.0.0.1", int(port))

    def origins(self) -> tuple[str, ...]:
        """Patterns, in which `*` is any text."""
        given = (
            one.strip("\"'").removesuffix("/").lower() for one in listed([_variable("ORIGINS")])
        )
        return (*given, *USUAL_ORIGINS) if self.ollama else ()

    def hosts(self) -> tuple[str, ...]:
        return CONTAINER_HOSTS if self.ollama else ()

    def idle_seconds(self) -> float:
        """0 is for ever. OLLAMA_KEEP_ALIVE is a duration, or whole seconds."""
        from orchestrator.api.ollama.fields import keep_alive_seconds

        if not self.ollama:
            return 0
        text = _variable("KEEP_ALIVE") or str(KEEP_ALIVE_SECONDS)
        try:
            seconds = keep_alive_seconds(int(text) if re.fullmatch(r"[-+]?[0-9]+", text) else text)
        except ValueError:
            _refuse("KEEP_ALIVE", "10m, 1h30m, 300, or -1 for ever")
        return 0 if math.isinf(seconds) else max(seconds, AT_ONCE_SECONDS)

    def with_context(self, defaults: "LoadDefaults") -> "LoadDefaults":
        text = _variable("CONTEXT_LENGTH")
        if not (self.ollama and text) or defaults.context_size is not None:
            return defaults
        if not (re.fullmatch(r"[0-9]{1,10}", text) and int(text) <= INT32_MAX):
            _refuse("CONTEXT_LENGTH", "8192")
        return replace(defaults, context_size=int(text), context_within_training=True)


def _variable(name: str) -> str:
    return os.environ.get(f"OLLAMA_{name}", "").strip().strip("\"'").strip()


def _refuse(name: str, examples: str) -> NoReturn:
    fail(f"OLLAMA_{name} cannot be {_variable(name)[:100]!r}. Give such as {examples}.")


def _own_store() -> Path:
    if given := _variable("MODELS"):
        return Path(os.path.expanduser(given))  # noqa: PTH111  (Path's raises for an unknown user)
    usual = Path.home() / ".ollama" / "models"
    found = (root for root in (usual, SERVICE_STORE) if os.path.isdir(root / "manifests"))  # noqa: PTH112
    return next(found, usual)


def _check_readable(root: Path) -> None:
    """One that is not there yet is empty, until Ollama makes it."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.scandir(root / "manifests").close()
    except OSError as error:
        fail(
            f"Ollama's store, {root}, cannot be read: {error.strerror}. Let this user read it, "
            "as by joining its group, or name another in OLLAMA_MODELS."
        )


def _store_in(path: Path) -> Path:
    """`~/.ollama` stands for the store inside it."""
    return path / "models" if os.path.isdir(path / "models" / "manifests") else path  # noqa: PTH112
